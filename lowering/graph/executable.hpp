// The limits of the native runtime.
#pragma once

#include "model/scenario.hpp"

namespace rankcast::graph {

/// Throws InputError for what the executor has no kernels for.
void require_executable(const Scenario& scenario);

}  // namespace rankcast::graph
