// The parts of a decoder. Each takes and returns tensors of [tokens, width].
#pragma once

#include "lowering/graph/tracer.hpp"

namespace rankcast {
struct Attention;
}

namespace rankcast::graph {

/// What transformers makes once in a pass and gives to every layer; each may be absent.
struct SharedTables {
  Tensor cosines, sines, mask;
};

SharedTables make_shared_tables(Tracer& t, DType dtype);

Tensor embed(Tracer& t, const Tensor& tokens);
Tensor decoder_block(Tracer& t, const Tensor& x, const Block& block, const SharedTables& tables);
/// What lies between the last block and the head.
Tensor finish_trunk(Tracer& t, const Tensor& x);

/// Over each run of `norm.width` values. `x` itself if the norm is absent.
Tensor normalize(Tracer& t, const Tensor& x, const Norm& norm);
/// Rotary positions for the first `rotary_dim` of each head's `head_dim` values.
Tensor rotate(Tracer& t, Tensor x, Count head_dim, Count rotary_dim, const SharedTables& tables);
Tensor self_attention(Tracer& t, const Tensor& x, const Attention& attention, const SharedTables& tables);

/// function(gate) * up, on the halves of each row. `module` is the function's, if it has one.
Tensor activate_packed(Tracer& t, const Tensor& gate_up, Activation function, ModuleId module = kNone);
/// What lies between the two matmuls of stacked experts, gated or not.
Tensor activate_experts(Tracer& t, const Tensor& projected, const StackedExperts& experts);
/// All of an MLP but its last, row-parallel, matmul.
Tensor mlp_hidden(Tracer& t, const Tensor& x, const Mlp& mlp);
Tensor feed_forward(Tracer& t, const Tensor& x, const Mlp& mlp);
/// An MLP that tensor parallelism leaves whole.
Tensor unsplit_feed_forward(Tracer& t, const Tensor& x, const Mlp& mlp);
Tensor mixture_of_experts(Tracer& t, const Tensor& x, const Moe& moe);

/// The head and the loss, from which the backward pass starts.
void add_loss(Tracer& t, const Tensor& hidden, const Tensor& labels);

}  // namespace rankcast::graph
