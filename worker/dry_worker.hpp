// Starts the worker that confines a training command and records it (python/rankcast_dry).
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "base/value.hpp"

namespace rankcast {

/// Either may be empty.
struct DryRunListener {
  std::function<void(double share, std::string_view text)> progress;
  std::function<void(std::string_view text)> output;  // of the command, as rank 0
};

struct DryWorkerAnswer {
  Value outcome;        // has `failure`, or else what the worker says of the recording
  std::string program;  // the text of a program file
};

/// `request` has the members of Request in rankcast_dry/protocol.py, but for the paths. SIGINT, SIGTERM and SIGHUP take
/// their usual course once every process and file is gone.
DryWorkerAnswer run_dry_worker(Value request, const DryRunListener& listener);

}  // namespace rankcast
