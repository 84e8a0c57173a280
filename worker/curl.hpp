// An HttpClient that runs curl, which knows the machine's proxies and certificates. Linking its library instead would
// load some thirty others at the start of every command.
#pragma once

#include <string>

#include "base/http.hpp"

namespace rankcast {

/// Takes a body of at most kMaxDocumentBytes, and gives up after 20 seconds.
HttpAnswer get_with_curl(const std::string& address, const std::string& token);

}  // namespace rankcast
