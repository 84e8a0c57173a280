// `rankcast simulate`: does it fit, how fast, and why?
#pragma once

#include <string>

#include "api/planning/priced_job.hpp"
#include "model/resolve.hpp"
#include "search/verdict.hpp"

namespace rankcast {

struct Simulation : PricedJob {
  ResolvedScenario resolved;  // its warnings include the prediction's

  [[nodiscard]] const Scenario& scenario() const { return resolved.scenario; }
};

Simulation simulate(const ScenarioRequest& request, const SimulationOptions& options = {});
Simulation simulate(ResolvedScenario resolved, const SimulationOptions& options = {});
/// For a prediction that is already made.
Simulation simulation_of(ResolvedScenario resolved, Prediction prediction);

/// The scenario's programs as the text of a file, which says nothing that holds only on its machine.
std::string to_program_text(const ResolvedScenario& resolved);

/// "DeepSpeed ZeRO-3, bf16, 1 x 4,096 tokens"
std::string describe_settings(const Scenario& scenario);

}  // namespace rankcast
