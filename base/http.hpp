// The one thing that planning asks of a network. Planning starts no process and opens no socket itself, so a program
// that may do so lends it a client.
#pragma once

#include <map>
#include <string>

namespace rankcast {

struct HttpAnswer {
  int status = 0;                              // 0: there was none, and `failure` says why
  std::map<std::string, std::string> headers;  // by their names in lower case
  std::string body;
  std::string redirect;  // a whole address
  std::string failure;
};

/// One GET, which follows no redirect. `token` is sent as a bearer token unless it is empty.
using HttpClient = HttpAnswer (*)(const std::string& address, const std::string& token);

}  // namespace rankcast
