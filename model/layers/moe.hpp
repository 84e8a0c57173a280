// A mixture of experts.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "model/layers/mlp.hpp"

namespace rankcast {

/// LoRA on a stack of matrices: [experts rank, in] and [out, experts rank].
struct StackedAdapter {
  ParameterId a = kNone, b = kNone;

  explicit operator bool() const { return a != kNone; }
};

/// transformers' experts: one tensor for each projection of a layer. `in` is Moe::token_width.
struct StackedExperts {
  ModuleId module = kNone;
  ParameterId gate_up = kNone;  // [experts, 2 width, in], or [experts, in, 2 width] if transposed
  ParameterId down = kNone;     // [experts, in, width], or [experts, width, in] if transposed
  ParameterId gate_up_bias = kNone;
  ParameterId down_bias = kNone;
  StackedAdapter gate_up_adapter, down_adapter;
  bool transposed = false;
  bool gated = true;  // else `gate_up` holds the up projection alone (Nemotron-H)
  Activation activation = Activation::silu;
};

enum class RouterKind : std::uint8_t {
  softmax_top_k,    // Mixtral, Qwen, OLMoE, DeepSeek-V2
  top_k_softmax,    // gpt-oss, Granite
  grouped_sigmoid,  // DeepSeek-V3, GLM-4.5
  sigmoid_dense,    // Llama 4, where transformers sends every token through every expert
  deepspeed,        // deepspeed.moe.layer.MoE
};

struct Moe {
  ModuleId module = kNone;
  Count index = 0;  // in moe_layers()
  Count experts = 0;
  Count top_k = 0;
  Count width = 0;
  Count token_width = 0;  // of the rows that go to the experts: the hidden size, or the latent one
  Count groups = 1;       // equal runs of experts (n_group)
  Count top_groups = 1;   // those among which a token chooses (topk_group)
  RouterKind router_kind = RouterKind::softmax_top_k;
  bool normalize_top_k = true;
  bool fp32_weights = false;  // the routing weights stay wider than the logits
  bool fp32_router = false;   // its input is widened, as it is for every grouped_sigmoid
  Linear router;
  Norm router_norm;                   // Gemma 4 norms the router's input and scales it,
  ParameterId expert_scales = kNone;  // and learns a factor for each expert's routing weight
  Linear latent_down, latent_up;      // before and after the routed experts (Nemotron 3)
  std::optional<StackedExperts> stacked;
  std::vector<Mlp> separate;  // DeepSpeed's layer: every expert, of all ranks
  std::optional<Mlp> shared;  // shared experts, or the residual MLP of DeepSpeed's layer
  Linear shared_gate;         // Qwen2-MoE's gate (out 1), or DeepSpeed's residual mixer (out 2)
};

}  // namespace rankcast
