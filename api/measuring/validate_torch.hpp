// Trains scenarios with the user's own PyTorch, for `validate --runtime torch`.
#pragma once

#include <vector>

#include "api/measuring/validate.hpp"
#include "api/measuring/validate_suite.hpp"
#include "worker/torch_worker.hpp"

namespace rankcast {

/// Refuses settings that the worker's training loop does not have, so that it never runs another job than is predicted.
ResolvedScenario resolve_for_torch(ScenarioRequest request, BackendKind backend);

/// The scenarios that ran. Those that failed or were skipped, and the backend, go into `validation`.
std::vector<MeasuredScenario> train_with_torch(const std::vector<NamedScenario>& scenarios, const TorchWorker& worker,
                                               const ValidationRequest& request, Validation& validation,
                                               const RunProgress& progress);

}  // namespace rankcast
