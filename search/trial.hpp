// One variant of a job, after the full simulator.
#pragma once

#include <optional>

#include "model/resolve.hpp"
#include "simulator/fullness.hpp"
#include "simulator/prediction.hpp"

namespace rankcast::search {

struct Trial {
  Value changes;  // to the user's inputs
  ResolvedScenario resolved;
  Prediction prediction;
  Fullness fullness;
  /// Under ZeRO-1 and ZeRO-2 each rank's slice differs, and a sketch lets the heaviest rank stand for all. It only
  /// decides what is worth simulating. Every other trial has the figures that `simulate` gives.
  bool is_sketch = false;

  [[nodiscard]] const Scenario& scenario() const { return resolved.scenario; }
  /// It does not run out of memory, and leaves that share of every store free.
  [[nodiscard]] bool keeps(double headroom) const { return !prediction.failure && fullness.worst() <= 1 - headroom; }
  /// It comes so near that other sizes, or the full simulation of a sketch, might keep the headroom.
  [[nodiscard]] bool nearly_keeps(double headroom) const;
  /// The time for one token, which compares jobs whose batches differ.
  [[nodiscard]] double pace() const;
};

/// Throws InputError where the framework or the runtime refuses the changes.
Trial run_trial(const ScenarioInputs& inputs, const Value& changes);
/// Nothing in that case.
std::optional<Trial> try_trial(const ScenarioInputs& inputs, const Value& changes);
/// The same, but a sketch where that is quicker.
std::optional<Trial> try_sketch(const ScenarioInputs& inputs, const Value& changes);

}  // namespace rankcast::search
