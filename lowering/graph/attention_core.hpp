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

/// For `sequences` of equal length.
kernel::Attend attention_sizes(const Tracer& t, const Qkv& qkv, const Attention& attention, Count sequences);
/// Without context parallelism, on tensors that have the type of matmuls.
Tensor attend_on_rank(Tracer& t, const Qkv& qkv, const kernel::Attend& sizes, const Attention& attention,
                      const Tensor& mask);
/// Whether the kernel leaves out the work for keys that a window, a chunk or an indexer hides.
bool skips_masked_keys(const Tracer& t);
bool recomputes_attention(const Tracer& t);
/// Runs the attention's indexer.
void select_keys(Tracer& t, const Tensor& x, const Tensor& latent_query, const Attention& attention);

/// The implementations that keep the scores as a tensor: transformers' eager one and Megatron's fused softmax.
Tensor attend_through_scores(Tracer& t, const Qkv& qkv, const kernel::Attend& sizes, const Attention& attention,
                             const Tensor& mask);

}  // namespace rankcast::graph
