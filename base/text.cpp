#include "base/text.hpp"

#include <locale>
#include <ranges>

#include <boost/algorithm/string/case_conv.hpp>
#include <boost/algorithm/string/trim.hpp>
#include <fmt/format.h>

namespace rankcast {

std::string lower_case(std::string_view text) {
  return boost::to_lower_copy(std::string(text), std::locale::classic());
}

std::string_view trimmed(std::string_view text) {
  const auto kept = boost::trim_copy_if(boost::make_iterator_range(text), boost::is_any_of(" \t\r\n"));
  return {kept.begin(), kept.end()};
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts;
  for (const auto range : std::views::split(text, separator)) {
    if (const std::string_view part = trimmed({range.begin(), range.end()}); !part.empty()) parts.emplace_back(part);
  }
  return parts;
}

std::string listed(std::span<const std::string_view> names, std::string_view conjunction) {
  if (names.size() < 2) return fmt::format("{}", fmt::join(names, ""));
  return fmt::format("{} {} {}", fmt::join(names.first(names.size() - 1), ", "), conjunction, names.back());
}

}  // namespace rankcast
