// What one virtual stage hands the next, and its gradients. A pass only says when it needs or has them (Cut); sending
// and receiving are the schedule's.
#pragma once

#include <vector>

#include "lowering/graph/tracer.hpp"

namespace rankcast::graph {

/// The residual stream, and after multi-token prediction each depth's hidden state too.
using Boundary = std::vector<Tensor>;

/// The boundary at the start of `stage`, or its gradients. They are untracked.
Boundary boundary_input(Tracer& t, Count stage, const char* name);
void boundary_output(Tracer& t, const Boundary& tensors);

}  // namespace rankcast::graph
