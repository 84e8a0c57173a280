// A decoder as data: its modules and parameters, named and ordered as transformers registers them, and the blocks
// that use them. Shapes are those of the whole model, before any parallelism.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/choices.hpp"
#include "base/module.hpp"
#include "base/units.hpp"
#include "base/value.hpp"

namespace rankcast {

using ParameterId = std::int32_t;

enum class ParameterRole : std::uint8_t { matrix, embedding, norm_scale, bias, adapter_in, adapter_out };

/// A tied tensor is listed once, under the module that registers it first. Adapters follow all others, so that adding
/// them changes no id.
struct Parameter {
  std::string name;  // within its module: "weight"
  ModuleId module = kNone;
  std::vector<Count> shape;
  ParameterRole role = ParameterRole::matrix;
  bool trainable = true;

  [[nodiscard]] Count elements() const {
    Count product = 1;
    for (const Count extent : shape) product *= extent;
    return product;
  }
};

/// Absent where `module` is kNone.
struct Linear {
  ModuleId module = kNone;
  ParameterId weight = kNone;  // [out, in], or [in, out] if transposed
  ParameterId bias = kNone;
  Count in = 0;
  Count out = 0;
  bool transposed = false;     // GPT-2's Conv1D
  ParameterId lora_a = kNone;  // [rank, in], in a child module
  ParameterId lora_b = kNone;  // [out, rank], in a child module

  explicit operator bool() const { return module != kNone; }
};

enum class NormKind : std::uint8_t {
  rms,       // scales after the cast back to 16 bits (Llama)
  rms_fp32,  // scales in fp32 (Gemma, OLMo 2, gpt-oss)
  layer,
};

/// Absent where `module` is kNone. A norm without `weight` has no parameters.
struct Norm {
  ModuleId module = kNone;
  NormKind kind = NormKind::rms;
  Count width = 0;
  ParameterId weight = kNone;
  ParameterId bias = kNone;
  double epsilon = 1e-6;

  explicit operator bool() const { return module != kNone; }
};

struct Embedding {
  ModuleId module = kNone;
  ParameterId weight = kNone;  // [rows, hidden]
  Count rows = 0;

  explicit operator bool() const { return module != kNone; }
};

/// DeepSeek's low-rank projections. Without `query_down`, Attention::query projects directly.
struct LatentProjections {
  Linear query_down, query_up, kv_down, kv_up;
  Norm query_norm, kv_norm;
};

struct Attention {
  ModuleId module = kNone;
  Count heads = 0;
  Count kv_heads = 0;
  Count qk_dim = 0;      // of one head, the rotary part included
  Count value_dim = 0;   // of one head
  Count rotary_dim = 0;  // 0: no rotary positions in this layer
  Count window = 0;      // 0: all earlier tokens
  double dropout = 0;
  bool softcap = false;
  bool softmax_in_fp32 = true;  // in eager attention
  Linear query, key, value;
  Linear qkv;  // in place of the three
  std::optional<LatentProjections> latent;
  Norm query_norm, key_norm;  // `width` tells whether they span a head or all heads
  ParameterId sinks = kNone;
  Linear output;
};

struct Mlp {
  ModuleId module = kNone;  // the block's own where the MLP has none (OPT)
  ModuleId activation_module = kNone;
  Count width = 0;
  Activation activation = Activation::silu;
  Linear gate;  // absent in a two-matrix MLP
  Linear up;
  Linear gate_up;  // in place of those two
  Linear down;

  [[nodiscard]] bool gated() const { return gate || gate_up; }
};

/// transformers' experts: one tensor for each projection of a layer.
struct StackedExperts {
  ModuleId module = kNone;
  ParameterId gate_up = kNone;  // [experts, 2 width, hidden], or [experts, hidden, 2 width] if transposed
  ParameterId down = kNone;     // [experts, hidden, width], or [experts, width, hidden] if transposed
  ParameterId gate_up_bias = kNone;
  ParameterId down_bias = kNone;
  bool transposed = false;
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
  Count experts = 0;
  Count top_k = 0;
  Count width = 0;
  RouterKind router_kind = RouterKind::softmax_top_k;
  bool normalize_top_k = true;
  bool fp32_weights = false;  // the routing weights stay wider than the logits
  Linear router;
  std::optional<StackedExperts> stacked;
  std::vector<Mlp> separate;  // DeepSpeed's layer: every expert, of all ranks
  std::optional<Mlp> shared;  // shared experts, or the residual MLP of DeepSpeed's layer
  Linear shared_gate;         // Qwen2-MoE's gate (out 1), or DeepSpeed's residual mixer (out 2)
};

/// Norms that a family lacks are absent.
struct Block {
  ModuleId module = kNone;
  Norm before_attention, after_attention, before_mlp, after_mlp;
  Attention attention;
  std::optional<Mlp> mlp;  // exactly one of `mlp` and `moe`
  std::optional<Moe> moe;
  bool parallel = false;  // attention and MLP read the same input (Falcon), through one norm if before_mlp is absent
  double residual_dropout = 0;
};

struct Architecture {
  std::string name;    // a preset's name or the file's path
  std::string family;  // model_type of the language model
  Value config;        // the whole config.json, which may hold secrets; reports get stored_config()
  std::vector<Module> modules;
  std::vector<Parameter> parameters;

  Count hidden = 0;
  Count vocab = 0;
  Count max_positions = 0;  // 0: no limit stated
  double rope_theta = 10000;
  double init_stddev = 0.02;
  double embedding_dropout = 0;
  bool scaled_embedding = false;
  bool alibi = false;
  bool executable = false;  // the executor has all its kernels
  bool logit_softcap = false;

  ModuleId trunk = kNone;   // holds all but the head
  ModuleId rotary = kNone;  // makes the rotary tables, once in a forward pass
  Embedding tokens;
  Embedding positions;  // learned
  Norm embedding_norm;
  std::vector<Block> blocks;
  Norm final_norm;
  Linear head;  // tied where head.weight == tokens.weight

  [[nodiscard]] bool tied() const { return head.weight == tokens.weight; }
};

Count parameter_count(const Architecture& model);
/// Those that one token passes through: of routed experts, only top_k.
Count active_parameter_count(const Architecture& model);
bool has_experts(const Architecture& model);

}  // namespace rankcast
