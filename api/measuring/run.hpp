// `rankcast run`: really train a job, and measure it.
#pragma once

#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "api/measuring/measured_run.hpp"
#include "model/resolve.hpp"
#include "simulator/prediction.hpp"
#include "worker/footprint.hpp"
#include "worker/measurement.hpp"
#include "worker/workers.hpp"

namespace rankcast {

/// Told how much of the work is done, from 0 to 1, and what is under way.
using RunProgress = std::function<void(double share, std::string_view text)>;

struct Run {
  ResolvedScenario resolved;
  TrainingOptions training;
  Value backend;                       // as it describes itself
  std::optional<Shortage> shortage;    // if so, nothing was allocated or run
  std::vector<RankMeasurement> ranks;  // empty on a launcher's ranks above 0

  /// The mean over the global batch, for each step.
  [[nodiscard]] std::vector<double> losses() const;
  /// The steps that no timing includes: the first, and one more where there are enough.
  [[nodiscard]] Count warm_up_steps() const;
  /// Of each step after those, as the mean over ranks.
  [[nodiscard]] std::vector<double> step_seconds() const;
  [[nodiscard]] double tokens_per_s_per_gpu() const;
  /// With each time the median over those steps.
  [[nodiscard]] MeasuredRun measured() const;
  /// The busiest expert's load over the mean, averaged over layers and micro-batches of the last step.
  [[nodiscard]] std::optional<double> routing_skew() const;
};

/// With the native runtime, and by default one GPU for each rank that a launcher has started.
ResolvedScenario resolve_for_executor(ScenarioRequest request, BackendKind backend);

Run run(ResolvedScenario resolved, const WorkerOptions& workers, const TrainingOptions& training,
        const RunProgress& progress = {});
/// The last step of a run that timed its operations.
Timeline timeline_of(const RankMeasurement& rank);

/// Compares every kernel and collective of a backend with a plain reference: {format, backend, device, passed, checks,
/// warnings}, or null on a launcher's ranks above 0.
Value run_self_check(const WorkerOptions& workers, Rank ranks);

}  // namespace rankcast
