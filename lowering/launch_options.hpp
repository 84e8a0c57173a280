// Settings that change how a program's kernels are launched, and not which they are.
#pragma once

#include "model/scenario.hpp"
#include "program/program.hpp"

namespace rankcast {

/// Marks what `cuda_graphs` captures, and the matmuls that `tf32` allows on tensor cores.
void apply_launch_options(Program& program, const Scenario& scenario);

}  // namespace rankcast
