// Random scenarios over the whole vocabulary. A sound small job gets a few keys changed, each drawn from
// scenario_keys() with a value that suits its kind, so a new key takes part as soon as it is declared.
#pragma once

#include <algorithm>
#include <cstdint>
#include <random>
#include <string>
#include <vector>

#include "model/scenario_keys.hpp"
#include "support/random_scenario.hpp"

namespace rankcast::testing {

/// Sets a key of a scenario file, whose name may hold a dot.
inline Value with_key(Value keys, std::string_view name, const Value& value) {
  const std::size_t dot = name.find('.');
  (dot == std::string_view::npos ? keys[name] : keys[name.substr(0, dot)][name.substr(dot + 1)]) = value;
  return keys;
}

/// Multiplies those of `names` that the inline model has.
inline Value with_model_scaled(Value keys, std::initializer_list<const char*> names, Count factor) {
  for (const char* name : names) {
    if (const Value* size = keys["model"].find(name)) keys["model"][name] = size->as_integer() * factor;
  }
  return keys;
}

class SchemaDice {
 public:
  explicit SchemaDice(std::uint64_t seed) : seed_(seed), random_(seed) {}

  /// Every other model is wide enough for kernels and links, and not the host, to set the pace.
  [[nodiscard]] Value sound_job() const {
    const Value keys = parse_json(ScenarioDice(seed_).roll().keys);
    return with_model_scaled(keys,
                             {"hidden_size", "n_embd", "intermediate_size", "moe_intermediate_size", "vocab_size"},
                             seed_ % 2 == 0 ? 1 : 32);
  }

  /// The change is valid by itself, but may clash with the other keys.
  Value with_one_change(const Value& keys) {
    while (true) {
      const ScenarioKey& key = scenario_keys()[random_() % scenario_keys().size()];
      const std::vector<Value> values = values_for(key);
      if (!values.empty()) return with_key(keys, key.name, values[random_() % values.size()]);
    }
  }

 private:
  /// None for files and documents.
  static std::vector<Value> values_for(const ScenarioKey& key) {
    std::vector<Value> values(key.choices.begin(), key.choices.end());
    if (key.kind == KeyKind::flag) values = {true, false};
    if (key.kind == KeyKind::counts) return {};
    if (key.kind == KeyKind::reals) values = {Value::list({key.minimum, key.maximum})};
    for (const double number : {0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 5.0, 8.0}) {
      const double allowed = std::clamp(number, key.minimum, key.maximum);
      if (key.kind == KeyKind::count) values.emplace_back(static_cast<Count>(allowed));
      if (key.kind == KeyKind::real) values.emplace_back(allowed);
    }
    return values;
  }

  std::uint64_t seed_;
  std::mt19937_64 random_;
};

}  // namespace rankcast::testing
