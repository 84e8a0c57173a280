// What Transformer Engine keeps for the whole job, beside the parameters.
#pragma once

#include "lowering/graph/tracer.hpp"

namespace rankcast::graph {

void allocate_engine_buffers(Tracer& t);

}  // namespace rankcast::graph
