#include "search/changes.hpp"

#include <algorithm>
#include <type_traits>

#include <fmt/core.h>

#include "base/error.hpp"
#include "base/quantity.hpp"
#include "model/deepspeed/fields.hpp"
#include "model/resolution/fields.hpp"

namespace rankcast::search {
namespace {

Value deepspeed_settings(const DeepSpeedConfig& config) {
  Value settings = Value::object();
  visit_deepspeed_fields(config, [&]<class Field>(std::string_view path, const Field& field, const auto&...) {
    if constexpr (std::is_integral_v<Field>) settings[path] = field;
  });
  return settings;
}

void change_deepspeed_settings(DeepSpeedConfig& config, const Value& changes) {
  visit_deepspeed_fields(config, [&]<class Field>(std::string_view path, Field& field, CountRange range = {}) {
    const Value& value = changes.at(path);
    if (value.is_null()) return;
    if constexpr (std::is_same_v<Field, bool>) {
      const auto flag = to_flag(value);
      if (!flag) throw InputError({"", std::string(path), shown(value), "is neither true nor false", "Give one"});
      field = *flag;
    } else if constexpr (std::is_same_v<Field, Count>) {
      const auto count = to_count(value);
      if (!count || *count < range.least || *count > range.most) {
        throw InputError({"", std::string(path), shown(value), "is not a whole number in range",
                          fmt::format("Give one from {} to {}", range.least, range.most)});
      }
      field = *count;
    }
  });
  config.hpz_partition_size = std::max<Count>(config.hpz_partition_size, 1);
}

}  // namespace

bool is_deepspeed_path(std::string_view key) {
  static const Value kPaths = deepspeed_settings({});
  return kPaths.find(key) != nullptr;
}

ResolvedScenario resolve_changed(const ScenarioInputs& inputs, const Value& changes) {
  Value keys = Value::object();
  Value paths = Value::object();
  for (const auto& [key, value] : changes.members()) (is_deepspeed_path(key) ? paths : keys)[key] = value;
  ResolvedScenario resolved = inputs.resolve(keys);
  if (paths.members().empty()) return resolved;
  if (!resolved.scenario.spec().has_zero_config()) {
    throw InputError({.key = paths.members().front().key,
                      .problem = "is a setting of DeepSpeed",
                      .remedy = "Use framework deepspeed"});
  }
  change_deepspeed_settings(resolved.scenario.deepspeed, paths);
  check_scenario(resolved.scenario);
  return resolved;
}

Value settings_of(const Scenario& scenario) {
  Value settings = field_values(scenario);
  if (!scenario.spec().has_zero_config()) return settings;
  return merged(std::move(settings), deepspeed_settings(scenario.deepspeed));
}

Value merged(Value changes, const Value& more) {
  for (const auto& [key, value] : more.members()) changes[key] = value;
  return changes;
}

std::string as_word(const Value& value, std::string_view separator) {
  if (!value.is_list()) return shown(value);
  std::string text;
  for (const Value& item : value.items()) text += fmt::format("{}{}", text.empty() ? "" : separator, shown(item));
  return text.empty() ? "none" : text;
}

std::string as_flags(const Value& changes) {
  std::string text;
  for (const auto& [key, value] : changes.members()) {
    if (!text.empty()) text += ' ';
    if (is_deepspeed_path(key)) {
      text += fmt::format("{}={}", key, shown(value));
      continue;
    }
    std::string flag = key;
    std::ranges::replace_if(flag, [](char letter) { return letter == '_' || letter == '.'; }, '-');
    text += fmt::format("--{} {}", flag, as_word(value));
  }
  return text;
}

}  // namespace rankcast::search
