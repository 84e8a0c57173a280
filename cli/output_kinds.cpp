#include "cli/output_kinds.hpp"

#include <string_view>

namespace rankcast {
namespace {

bool opens_with(std::string_view text, std::string_view first, std::string_view soon_after) {
  constexpr std::size_t kHeadBytes = 512;
  return text.starts_with(first) && text.substr(0, kHeadBytes).find(soon_after) != std::string_view::npos;
}

}  // namespace

const OutputKind kPageOutput{"a page that rankcast wrote", [](std::string_view text) {
                               return opens_with(text, "<!doctype html>", "<title>rankcast ");
                             }};

const OutputKind kTraceOutput{"a trace that rankcast wrote", [](std::string_view text) {
                                return opens_with(text, R"({"format":)", R"("traceEvents":)");
                              }};

// A table without rows has no columns either.
const OutputKind kTableOutput{"a table that rankcast wrote", [](std::string_view text) {
                                return text == "\r\n" || opens_with(text, "format,model,machine,", ",verdict,");
                              }};

}  // namespace rankcast
