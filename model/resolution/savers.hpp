// The keys that trade memory, precision and host time: fp8, the optimizer's types, recomputation by module or by
// operation, tensor-parallel overlap and CUDA graphs.
#pragma once

#include "model/resolution/settings.hpp"
#include "model/scenario.hpp"

namespace rankcast {

/// After the other defaults.
void assume_savers(Settings& settings);
/// Throws InputError.
void check_savers(const Scenario& job);
/// Warns of those that the framework's release lacks, or that have no effect.
void report_savers(const Scenario& job, Settings& settings);

}  // namespace rankcast
