#include "model/unmodelled.hpp"

#include <array>

#include <fmt/core.h>

#include "base/error.hpp"
#include "base/named.hpp"
#include "base/quantity.hpp"

namespace rankcast {

constexpr auto names_of(MemoryEffect) {
  using enum MemoryEffect;
  return std::to_array<Named<MemoryEffect>>({{none, "none"},
                                             {small, "small"},
                                             {less, "less"},
                                             {less_activations, "less_activations"},
                                             {more, "more"},
                                             {more_activations, "more_activations"},
                                             {unknown, "unknown"}});
}

std::string describe(const Unmodelled& setting) {
  return fmt::format("{} is not modelled; the figures are those {}", setting.setting, setting.nearest);
}

Value to_value(const std::vector<Unmodelled>& settings) {
  Value list = Value::list();
  for (const Unmodelled& each : settings) {
    list.push_back(Value::object(
        {{"setting", each.setting}, {"memory", name_of(each.effect)}, {"nearest", each.nearest}, {"key", each.key}}));
  }
  return list;
}

std::vector<Unmodelled> read_unmodelled(const Value& list, const std::string& file) {
  const auto refuse = [&](const Value& wrong) {
    throw InputError({file, "unmodelled", shown(wrong), "is not as rankcast writes it",
                      "Give a list of {setting, memory, nearest, key}, or remove it to simulate the nearest job"});
  };
  if (!list.is_list() && !list.is_null()) refuse(list);
  std::vector<Unmodelled> settings;
  for (const Value& item : list.items()) {
    for (const char* member : {"setting", "memory", "nearest", "key"}) {
      if (!item.at(member).is_text()) refuse(item);
    }
    const auto effect = enum_named<MemoryEffect>(item.at("memory").as_text());
    if (!effect) refuse(item);
    settings.push_back({item.at("setting").as_text(), *effect, item.at("nearest").as_text(), item.at("key").as_text()});
  }
  return settings;
}

}  // namespace rankcast
