// `rankcast dry-run`: records a training command on a null GPU, and prices what it did.
#pragma once

#include <optional>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "api/planning/difference.hpp"
#include "api/planning/priced_job.hpp"
#include "worker/dry_worker.hpp"

namespace rankcast {

struct DryRunRequest {
  std::vector<std::string> command;
  /// The machine, the GPUs and the routing. With a file or a model, it is also a job to compare the script with.
  ScenarioRequest scenario;
  Count steps = 3;         // the last is priced
  double timeout_s = 600;  // for each step
  bool may_run_unconfined = false;
  SimulationOptions options;
  DryRunListener listener;
};

/// The peaks of the last step by PyTorch's own allocator, on a GPU whose work is complete as soon as it is queued.
struct RecordedRank {
  Rank rank = 0;
  Bytes requested = 0, allocated = 0, reserved = 0;
};

struct DryRun {
  PricedJob priced;
  std::optional<JobDifference> difference;
  std::string program_text;
  std::string confinement;  // "namespaces", "landlock" or "none"
  Count step = 0;
  std::vector<std::pair<std::string, std::string>> versions;
  std::vector<RecordedRank> ranks;
};

/// The script ended with PyTorch's own OutOfMemoryError, and left no program. The null GPU raises that only where a
/// script limits its memory or searches for a batch size; any other job that does not fit is found by pricing it.
class ScriptOutOfMemory : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Throws InputError where the command cannot be recorded, and std::runtime_error where it fails.
DryRun dry_run(const DryRunRequest& request);

}  // namespace rankcast
