// From the times of launch and sync probes to a runtime's constants.
#pragma once

#include <span>
#include <vector>

#include "calibrate/import/import.hpp"
#include "calibrate/measured.hpp"

namespace rankcast {

/// Sets them in `machine.runtimes`, and returns them under keys such as "runtimes.torch.launch_us".
std::vector<Fact> set_host_costs(std::span<const ProbeTiming> timings, Machine& machine);

}  // namespace rankcast
