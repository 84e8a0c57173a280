#include "worker/curl.hpp"

#include <chrono>
#include <filesystem>
#include <thread>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include "base/quantity.hpp"
#include "base/text.hpp"
#include "base/text_file.hpp"
#include "worker/process.hpp"

namespace rankcast {
namespace {

/// A proxy's headers come before the server's, so the last status line counts.
void read_headers(const std::string& path, HttpAnswer& answer) {
  for (const std::string& line : split(read_file(path, kMaxDocumentBytes), '\n')) {
    if (const std::vector<std::string> words = split(line, ' '); line.starts_with("HTTP/") && words.size() > 1) {
      answer = {.status = static_cast<int>(to_count(words[1]).value_or(0))};
    } else if (const std::size_t colon = line.find(':'); colon != std::string::npos) {
      answer.headers[lower_case(line.substr(0, colon))] = trimmed(std::string_view(line).substr(colon + 1));
    }
  }
}

}  // namespace

HttpAnswer get_with_curl(const std::string& address, const std::string& token) {
  using namespace std::chrono_literals;
  const std::string curl = find_on_path("curl");
  if (curl.empty()) return {.failure = "curl is not installed"};
  const DeferredSignals deferred;
  const TemporaryFolder folder;
  const std::string sent = folder.path() + "/sent", headers = folder.path() + "/headers";
  const std::string body = folder.path() + "/body", log = folder.path() + "/log";
  // Other users can read a command line, and so the token is in a file.
  write_text_file(sent, token.empty() ? "" : fmt::format("Authorization: Bearer {}\n", token), 0600);
  write_text_file(body, "");
  // clang-format off
  ChildProcess child({curl, "--disable", "--silent", "--show-error", "--globoff", "--proto", "=https,http",
                      "--connect-timeout", "5", "--max-time", "20", "--user-agent", "rankcast", "--header", "@" + sent,
                      "--dump-header", headers, "--output", body, "--write-out", "%{redirect_url}", "--url", address},
                     {}, log);
  // clang-format on
  const auto is_too_long = [&body] { return std::cmp_greater(std::filesystem::file_size(body), kMaxDocumentBytes); };
  while (!child.outcome() && !DeferredSignals::arrived() && !is_too_long()) std::this_thread::sleep_for(2ms);
  if (is_too_long())
    return {.failure = fmt::format("its answer is past the limit of {} MiB", kMaxDocumentBytes / kMiB)};
  if (!child.outcome()) return {.failure = "interrupted"};
  const std::string printed(trimmed(read_file(log, kMaxDocumentBytes)));
  if (child.outcome() != 0) return {.failure = printed.substr(0, printed.find('\n'))};
  HttpAnswer answer;
  read_headers(headers, answer);
  answer.body = read_file(body, kMaxDocumentBytes);
  answer.redirect = printed;
  return answer;
}

}  // namespace rankcast
