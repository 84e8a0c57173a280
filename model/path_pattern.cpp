#include "model/path_pattern.hpp"

#include <algorithm>
#include <array>

#include <fmt/core.h>

#include "base/error.hpp"
#include "base/quantity.hpp"

namespace rankcast {

bool is_path_pattern(std::string_view text) { return text.find_first_of("*+?|()^$\\") != std::string_view::npos; }

std::regex compile_path_pattern(const std::string& pattern, const std::string& key) {
  // The matcher backtracks, so these bound its time.
  constexpr std::size_t kLongest = 512;
  constexpr std::ptrdiff_t kMostRepeats = 4, kMostChoices = 8;
  const auto refuse = [&](const std::string& problem) {
    return InputError({"", key, shown(pattern), problem, "List the modules by name"});
  };
  const auto count_of = [&](std::string_view letters) {
    return std::ranges::count_if(pattern, [&](char letter) { return letters.find(letter) != std::string_view::npos; });
  };
  const auto holds = [&](const char* part) { return pattern.find(part) != std::string::npos; };
  if (pattern.size() > kLongest || count_of("*+{") > kMostRepeats || count_of("(?") > kMostChoices ||
      std::ranges::any_of(std::array{")*", ")+", "){"}, holds)) {
    throw refuse(
        fmt::format("is past the limit of {} characters, {} repeats, {} groups and options, and no repeated group",
                    kLongest, kMostRepeats, kMostChoices));
  }
  try {
    return std::regex(pattern);
  } catch (const std::regex_error&) {
    throw refuse("is no regular expression");
  }
}

}  // namespace rankcast
