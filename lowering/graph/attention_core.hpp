// softmax(q kᵀ) v in each of its implementations, with context parallelism and selective recomputation around it.
#pragma once

#include "lowering/graph/tracer.hpp"
#include "model/layers/attention.hpp"

namespace rankcast::graph {

/// Each is [batch × length, heads × dim].
struct Qkv {
  Tensor query, key, value;
};

/// `mask` is eager attention's.
Tensor attend(Tracer& t, Qkv qkv, const Attention& attention, const Tensor& mask);

/// The implementations that keep the scores as a tensor: transformers' eager one and Megatron's fused softmax.
Tensor attend_through_scores(Tracer& t, const Qkv& qkv, const kernel::Attend& sizes, const Attention& attention,
                             const Tensor& mask);

}  // namespace rankcast::graph
