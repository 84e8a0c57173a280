// The kinds of request that a worker serves. Every rank serves the same one and returns its own answer.
#pragma once

#include <string>

#include "executor/backend.hpp"
#include "executor/job.hpp"
#include "executor/worker/status_file.hpp"

namespace rankcast {

struct Worker {
  Job& job;
  Backend& backend;
  StatusFile& status;
  std::string folder;

  /// Passes an object to the command at once, from rank 0; on other ranks it does nothing.
  void announce(const Value& event) const;
};

/// {"scenario", "options"} -> {"measurement", "warnings"}, or on every rank {"shortage"} if any rank's program does not
/// fit.
Value serve_training(const Worker& worker, const Value& request);

/// {"probes", "seconds", "pace", "nvme_path"} -> {}. The times are announced as they are taken.
Value serve_probes(const Worker& worker, const Value& request);

}  // namespace rankcast
