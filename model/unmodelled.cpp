#include "model/unmodelled.hpp"

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

#include <fmt/core.h>

#include "model/error.hpp"
#include "model/quantity.hpp"

namespace rankcast {
namespace {

using NamedEffect = std::pair<MemoryEffect, std::string_view>;
constexpr auto kMemoryEffects = std::to_array<NamedEffect>({{MemoryEffect::none, "none"},
                                                            {MemoryEffect::small, "small"},
                                                            {MemoryEffect::less, "less"},
                                                            {MemoryEffect::more, "more"},
                                                            {MemoryEffect::more_activations, "more_activations"},
                                                            {MemoryEffect::unknown, "unknown"}});

}  // namespace

std::string describe(const Unmodelled& setting) {
  return fmt::format("{} is not modelled; the figures are those {}", setting.setting, setting.nearest);
}

Value to_value(const std::vector<Unmodelled>& settings) {
  Value list = Value::list();
  for (const Unmodelled& each : settings) {
    list.push_back(
        Value::object({{"setting", each.setting},
                       {"memory", std::ranges::find(kMemoryEffects, each.effect, &NamedEffect::first)->second},
                       {"nearest", each.nearest},
                       {"key", each.key}}));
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
    const auto effect = std::ranges::find(kMemoryEffects, item.at("memory").as_text(), &NamedEffect::second);
    if (effect == kMemoryEffects.end()) refuse(item);
    settings.push_back(
        {item.at("setting").as_text(), effect->first, item.at("nearest").as_text(), item.at("key").as_text()});
  }
  return settings;
}

}  // namespace rankcast
