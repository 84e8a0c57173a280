// `rankcast simulate`: does it fit, how fast, and why?
#pragma once

#include "model/resolve.hpp"
#include "search/verdict.hpp"
#include "simulator/simulate.hpp"

namespace rankcast {

struct Simulation {
  ResolvedScenario resolved;  // its warnings include the prediction's
  Prediction prediction;
  Uncertainty uncertainty;

  [[nodiscard]] const Scenario& scenario() const { return resolved.scenario; }
  /// Of the job as it was simulated, which under an unknown verdict is only the nearest one.
  [[nodiscard]] bool fits() const { return !prediction.failure; }
  [[nodiscard]] const RankPrediction& worst_rank() const { return prediction.ranks[prediction.worst_rank]; }
  /// The largest of each figure over all ranks; host, pinned and NVMe bytes are those of the worst node.
  [[nodiscard]] PhaseMemory peak(Phase phase = Phase::steady_step) const;
  /// The same, over all phases too.
  [[nodiscard]] PhaseMemory overall_peak() const;

  [[nodiscard]] double step_seconds() const { return to_seconds(prediction.step_time); }
  [[nodiscard]] double tokens_per_s_per_gpu() const;
  /// Model FLOPs (api/planning/throughput.hpp) a second over the GPUs' dense peak in the type of the activations.
  [[nodiscard]] double mfu() const;
  [[nodiscard]] double nvme_bytes_written_per_day() const;
};

Simulation simulate(const ScenarioRequest& request, const SimulationOptions& options = {});
Simulation simulate(ResolvedScenario resolved, const SimulationOptions& options = {});
/// For a prediction that is already made.
Simulation simulation_of(ResolvedScenario resolved, Prediction prediction);

Value to_value(const Simulation& simulation);

}  // namespace rankcast
