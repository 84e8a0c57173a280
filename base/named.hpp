// Enums that users spell. Each has a function names_of(Enum) that pairs every value with its name, so that neither the
// order of the enum nor that of the list matters.
#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <string_view>
#include <vector>

namespace rankcast {

template <class Enum>
struct Named {
  Enum value;
  std::string_view name;
};

template <class Enum>
concept NamedEnum = requires(Enum value) { names_of(value); };

template <NamedEnum Enum>
constexpr std::string_view name_of(Enum value) {
  constexpr auto kNames = names_of(Enum{});
  return std::ranges::find(kNames, value, &Named<Enum>::value)->name;
}

template <NamedEnum Enum>
constexpr std::optional<Enum> enum_named(std::string_view name) {
  for (const Named<Enum>& each : names_of(Enum{})) {
    if (each.name == name) return each.value;
  }
  return std::nullopt;
}

template <NamedEnum Enum>
std::vector<std::string_view> all_names() {
  std::vector<std::string_view> names;
  for (const Named<Enum>& each : names_of(Enum{})) names.push_back(each.name);
  return names;
}

}  // namespace rankcast
