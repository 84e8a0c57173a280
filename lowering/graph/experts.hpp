// The implementations of a layer's routed experts. Each takes the tokens and returns the weighted sum for each.
#pragma once

#include "lowering/graph/token_dispatcher.hpp"

namespace rankcast::graph {

/// The MLPs of this rank's stacked experts. `padding` marks rows that transformers sets to zero.
Tensor run_stacked_experts(Tracer& t, const ExpertRows& input, const Moe& moe, const Tensor& padding = {});

/// transformers' own code, on one rank.
Tensor transformers_experts(Tracer& t, const Tensor& x, const Routing& routing, const Moe& moe);
/// The executor mixes two outputs by the softmax of two logits, as a layer of two experts that both take every token.
Tensor mix_natively(Tracer& t, const Tensor& a, const Tensor& b, const Tensor& logits);
/// deepspeed.moe.layer.MoE, with its gate and its residual MLP.
Tensor deepspeed_moe_layer(Tracer& t, const Tensor& x, const Moe& moe);

}  // namespace rankcast::graph
