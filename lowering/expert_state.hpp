#pragma once

#include "lowering/graph/model_graph.hpp"
#include "program/program.hpp"

namespace rankcast {

/// Marks the buffers of modules whose parameters are all routed experts'. A policy marks its flat buffers itself.
Program with_expert_state_marked(Program program, const ModelGraph& graph);

}  // namespace rankcast
