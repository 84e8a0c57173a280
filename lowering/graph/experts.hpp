// The implementations of a layer's routed experts. Each takes the tokens and returns the weighted sum for each.
#pragma once

#include "lowering/graph/routing.hpp"

namespace rankcast::graph {

/// The gated MLPs of this rank's stacked experts, on rows sorted by expert. `split` is as in kernel::GroupedMatmul.
Tensor run_stacked_experts(Tracer& t, const Tensor& rows, const Moe& moe, CountsId split, const Tensor& padding = {});

/// transformers' own code, on one rank.
Tensor transformers_experts(Tracer& t, const Tensor& x, const Routing& routing, const Moe& moe);
/// deepspeed.moe.layer.MoE, with its gate and its residual MLP.
Tensor deepspeed_moe_layer(Tracer& t, const Tensor& x, const Moe& moe);

}  // namespace rankcast::graph
