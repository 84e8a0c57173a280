// The parts of a decoder. Each takes and returns tensors of [tokens, width].
#pragma once

#include <vector>

#include "lowering/graph/tracer.hpp"

namespace rankcast {
struct Attention;
struct CompressedAttention;
}  // namespace rankcast

namespace rankcast::graph {

/// What the embedding makes for blocks to read. It does not cross pipeline stages.
struct SideInputs {
  std::vector<Tensor> image_features;  // to be added after each of the first blocks
  Tensor per_layer;                    // [tokens, layers × width]
};

struct Embedded {
  Tensor stream;
  SideInputs side;
};

/// What transformers makes once in a pass and gives to every layer; each may be absent.
struct SharedTables {
  Tensor cosines, sines, mask;
  Tensor lent_keys;  // stands for the keys and values that earlier layers keep for later ones
  SideInputs side;
};

SharedTables make_shared_tables(Tracer& t, DType dtype, SideInputs side = {});

/// With the vision tower.
Embedded embed(Tracer& t, const Tensor& tokens);
Tensor decoder_block(Tracer& t, const Tensor& x, const Block& block, const SharedTables& tables);
/// What lies between the last block and the head.
Tensor finish_trunk(Tracer& t, const Tensor& x);
/// One depth of multi-token prediction, from the result of finish_trunk() or of the depth before.
Tensor predict_further(Tracer& t, const Tensor& hidden, const Tensor& tokens, const Predictor& predictor);

/// Over each run of `norm.width` values. `x` itself if the norm is absent.
Tensor normalize(Tracer& t, const Tensor& x, const Norm& norm);
/// norm(x) silu(gate), as a delta net ends, and norm(x silu(gate)) over each `group` values, as Mamba-2 does.
Tensor normalize_then_gate(Tracer& t, const Tensor& x, const Tensor& gate, const Norm& norm);
Tensor gate_then_normalize(Tracer& t, const Tensor& x, const Tensor& gate, const Norm& norm, Count group);
/// Rotary positions for the first `rotary_dim` of each head's `head_dim` values.
Tensor rotate(Tracer& t, Tensor x, Count head_dim, Count rotary_dim, const SharedTables& tables);
Tensor self_attention(Tracer& t, const Tensor& x, const Attention& attention, const SharedTables& tables);
Tensor compressed_attention(Tracer& t, const Tensor& x, const CompressedAttention& attention,
                            const SharedTables& tables);

/// function(gate) * up, on the halves of each row. `module` is the function's, if it has one.
Tensor activate_packed(Tracer& t, const Tensor& gate_up, Activation function, ModuleId module = kNone);
/// With `fp8_swiglu_input`, the copy that a gated activation saves. Gradients go past it, in their own type.
Tensor narrowed_for_activation(Tracer& t, const Tensor& gate_up);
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
