// `rankcast validate`: how far is the prediction from a real run?
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "api/measuring/run.hpp"
#include "api/measuring/validate_compare.hpp"
#include "worker/torch_worker.hpp"

namespace rankcast {

struct ValidationRequest {
  /// Each is validated with the same keys. With none, the keys alone are the scenario if they name a model, and
  /// otherwise change the built-in suite.
  std::vector<std::string> scenario_files;
  Value keys = Value::object();
  std::vector<std::string> measured_files;  // compare with these, and run nothing
  bool offload_benchmark = false;
  bool quick = false;  // a few scenarios of the suite
  WorkerOptions workers;
  std::optional<TorchOptions> torch;  // if set, the user's PyTorch trains, and not the executor
  double seconds = 0;                 // with it, no job is started after this long; 0: no limit
  Count steps = 7;
  Count repeats = 3;
  double tolerance = 0.1;
};

/// A job of PyTorch's that gave no measurement. The others go on.
struct JobNotRun {
  std::string name, reason;
  bool failed = false;  // otherwise it was skipped, for want of a library or of time
  std::string details;  // what its ranks printed last
};

/// One way of holding offloaded tensors in host memory.
struct OffloadArm {
  std::string name;
  ComparedFigure step_seconds;  // measured as the mean
  double least_step_seconds = 0;
  ComparedFigure device_peak, tokens_per_s;
};

struct OffloadBenchmark {
  std::vector<OffloadArm> arms;
  ComparedFigure speed_up, seconds_saved;  // of the pinned arm over the pageable one
};

struct Validation {
  std::vector<RunComparison> comparisons;
  Value backend;  // as it describes itself; null where nothing was run
  double tolerance = 0;
  bool judged_by_median = false;  // as the suite is; otherwise each scenario must be within the tolerance
  std::optional<OffloadBenchmark> offload_benchmark;
  std::optional<Shortage> shortage;  // of the scenario named next, which ended the validation
  std::string too_large;
  std::vector<JobNotRun> not_run;
  std::vector<std::string> warnings;

  /// Over the scenarios whose step time was measured.
  [[nodiscard]] std::optional<double> median_time_error() const;
  /// Of allocated bytes, or on a CPU of tensor bytes, over the scenarios where PyTorch has counted them.
  [[nodiscard]] std::optional<double> median_allocated_error() const;
  [[nodiscard]] double median_noise() const;
  [[nodiscard]] bool any_failed() const;
  [[nodiscard]] bool ran_out_of_memory() const;
  [[nodiscard]] bool passed() const;
};

/// Every run is a fresh set of processes. Repeats are interleaved, so that a slow spell of the machine does not fall on
/// one scenario.
Validation validate(const ValidationRequest& request, const RunProgress& progress = {});

}  // namespace rankcast
