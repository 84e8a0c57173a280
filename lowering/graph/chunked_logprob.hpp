// TRL's head, which gives each label's log-probability without building the logits.
#pragma once

#include "lowering/graph/tracer.hpp"

namespace rankcast::graph {

/// The backward pass starts from it.
void chunked_log_probabilities(Tracer& t, const Tensor& hidden, const Tensor& labels);

}  // namespace rankcast::graph
