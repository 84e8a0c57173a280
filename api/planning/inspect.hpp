// `rankcast inspect`: parameters, arithmetic and latency by module, for one micro-batch of the whole model on one GPU.
#pragma once

#include <string>
#include <vector>

#include "model/resolve.hpp"

namespace rankcast {

/// Multiply-accumulates are those of matmuls, with attention in full as DeepSpeed's profiler counts it.
struct PassWork {
  double macs = 0;
  Nanoseconds latency = 0;  // of all kernels, one after another

  [[nodiscard]] double flops() const { return 2 * macs; }
  bool operator==(const PassWork&) const = default;
};

/// Figures include the module's children. A shared parameter counts once, and its work once for each use.
struct ModuleProfile {
  std::string path;
  std::string type;
  ModuleId parent = kNone;
  Count depth = 0;
  Count parameters = 0;
  PassWork forward, backward;
};

struct Inspection {
  ResolvedScenario resolved;
  bool timed = false;                  // the user named a machine; otherwise latencies are 0
  std::vector<ModuleProfile> modules;  // by ModuleId
};

Inspection inspect(const ScenarioRequest& request);

}  // namespace rankcast
