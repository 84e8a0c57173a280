// Scenarios as a user writes them, for tests.
#pragma once

#include <initializer_list>
#include <string_view>

#include "base/document.hpp"
#include "lowering/lower.hpp"
#include "model/resolve.hpp"
#include "simulator/simulate.hpp"

namespace rankcast::testing {

inline void overlay(Value& base, const Value& changes) {
  for (const auto& [key, value] : changes.members()) {
    if (value.is_object() && base.at(key).is_object()) {
      overlay(base[key], value);
    } else {
      base[key] = value;
    }
  }
}

/// Each layer is the inside of a YAML flow mapping, and overrides those before it.
inline Scenario written_scenario(std::initializer_list<std::string_view> layers) {
  ScenarioRequest request;
  for (const std::string_view layer : layers) overlay(request.keys, parse_yaml("{" + std::string(layer) + "}", "test"));
  return resolve_scenario(request).scenario;
}

inline Prediction predict_written(std::initializer_list<std::string_view> layers) {
  const Scenario scenario = written_scenario(layers);
  return simulate(lower(scenario), *scenario.machine);
}

inline double in_gib(Bytes bytes) { return static_cast<double>(bytes) / static_cast<double>(kGiB); }

inline const PhaseMemory& worst_memory(const Prediction& prediction, Phase phase = Phase::steady_step) {
  return prediction.ranks[prediction.worst_rank].phases[static_cast<std::size_t>(phase)];
}

inline Bytes node_host_bytes(const Prediction& prediction, Phase phase = Phase::steady_step) {
  return prediction.node.host[static_cast<std::size_t>(phase)];
}

}  // namespace rankcast::testing
