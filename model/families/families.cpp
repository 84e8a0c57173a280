// The defaults are those of the config classes of transformers 5.27.
#include <algorithm>

#include "model/families/family_table.hpp"

namespace rankcast {
namespace family_table {

Family variant_of(Family family, std::string_view type, std::string_view prefix, std::string_view defaults) {
  family.type = type;
  family.prefix = prefix;
  family.defaults = defaults;
  return family;
}

const Family& entry_of(const std::vector<Family>& all, std::string_view type) {
  return *std::ranges::find(all, type, &Family::type);
}

// clang-format off
PartList<AttentionPart> normed_attention(AttentionPart query_norm, AttentionPart key_norm, Condition normed) {
  return {{query, "q_proj"}, {key, "k_proj"}, {value, "v_proj"}, {output, "o_proj"},
          {query_norm, "q_norm", normed}, {key_norm, "k_norm", normed}};
}

PartList<BlockPart> sandwich_block() {
  return {{attention, "self_attn"}, {mlp, "mlp"}, {before_attention, "input_layernorm"}, {after_attention, "post_attention_layernorm"},
          {before_mlp, "pre_feedforward_layernorm"}, {after_mlp, "post_feedforward_layernorm"}};
}

namespace {

PartList<MlpPart> joined_mlp() { return {{gate_up, "gate_up_proj"}, {down, "down_proj"}, {activation, "activation_fn"}}; }

void add_llama_likes(std::vector<Family>& all) {
  const Family llama{.type = "llama", .prefix = "Llama", .defaults = "attention_bias: false, mlp_bias: false", .biases = kLlamaBiases};
  all.push_back(llama);
  all.push_back(variant_of(llama, "granite", "Granite", llama.defaults));
  all.push_back(variant_of(llama, "smollm3", "SmolLM3",
      R"(vocab_size: 128256, hidden_size: 2048, num_hidden_layers: 36, num_attention_heads: 16, num_key_value_heads: 4,
         attention_bias: false, mlp_bias: false, tie_word_embeddings: true, rope_theta: 2e6, no_rope_layers: null,
         no_rope_layer_interval: 4)"));
  all.push_back({.type = "mistral", .prefix = "Mistral",
      .defaults = "intermediate_size: 14336, num_key_value_heads: 8, sliding_window: 4096, layer_types: null"});
  all.push_back({.type = "phi3", .prefix = "Phi3",
      .defaults = R"(vocab_size: 32064, hidden_size: 3072, intermediate_size: 8192, rms_norm_eps: 1e-5,
                     sliding_window: null, partial_rotary_factor: 1, resid_pdrop: 0)",
      .attention = {{output, "o_proj"}, {qkv, "qkv_proj"}}, .mlp = joined_mlp()});
  all.push_back({.type = "glm4", .prefix = "Glm4",
      .defaults = R"(vocab_size: 151552, intermediate_size: 13696, num_hidden_layers: 40, num_key_value_heads: 2,
                     head_dim: 128, rms_norm_eps: 1.5625e-7, partial_rotary_factor: 0.5, attention_bias: true)",
      .block = {{attention, "self_attn"}, {mlp, "mlp"}, {before_attention, "input_layernorm"}, {before_mlp, "post_attention_layernorm"},
                {after_attention, "post_self_attn_layernorm"}, {after_mlp, "post_mlp_layernorm"}},
      .mlp = joined_mlp(), .biases = {.qkv = "attention_bias"}});

  const Family olmo2{.type = "olmo2", .prefix = "Olmo2", .defaults = "vocab_size: 50304, rms_norm_eps: 1e-5, attention_bias: false",
      .block = {{attention, "self_attn"}, {mlp, "mlp"}, {after_attention, "post_attention_layernorm"}, {after_mlp, "post_feedforward_layernorm"}},
      .attention = normed_attention(full_norm_q, full_norm_k), .biases = kAttentionBias, .norm = NormKind::rms_fp32};
  all.push_back(olmo2);
  all.push_back(variant_of(olmo2, "olmo3", "Olmo3",
      R"(vocab_size: 50304, rms_norm_eps: 1e-5, attention_bias: false, rope_theta: 5e5, sliding_window: 4096,
         sliding_window_pattern: 4, layer_types: null)"));
}

void add_gemmas(std::vector<Family>& all) {
  Family gemma{.type = "gemma", .prefix = "Gemma",
      .defaults = R"(vocab_size: 256000, hidden_size: 3072, intermediate_size: 24576, num_hidden_layers: 28,
                     num_attention_heads: 16, num_key_value_heads: 16, head_dim: 256, hidden_act: "gelu_pytorch_tanh",
                     tie_word_embeddings: true, attention_bias: false)",
      .spellings = {{"hidden_act", "hidden_activation"}}, .classes = {.embedding = "*TextScaledWordEmbedding"},
      .biases = kAttentionBias, .norm = NormKind::rms_fp32, .scaled_embedding = true};
  all.push_back(gemma);

  gemma.block = sandwich_block();
  all.push_back(variant_of(gemma, "gemma2", "Gemma2",
      R"(vocab_size: 256000, hidden_size: 2304, intermediate_size: 9216, num_hidden_layers: 26, num_attention_heads: 8,
         num_key_value_heads: 4, head_dim: 256, hidden_act: "gelu_pytorch_tanh", tie_word_embeddings: true,
         attention_bias: false, sliding_window: 4096, sliding_window_pattern: 2, layer_types: null,
         attn_logit_softcapping: 50, final_logit_softcapping: 30)"));

  gemma.path = {{"model", "*TextModel"}};
  gemma.attention = normed_attention(head_norm_q, head_norm_k);
  all.push_back(variant_of(gemma, "gemma3_text", "Gemma3",
      R"(vocab_size: 262208, hidden_size: 2304, intermediate_size: 9216, num_hidden_layers: 26, num_attention_heads: 8,
         num_key_value_heads: 4, head_dim: 256, hidden_act: "gelu_pytorch_tanh", tie_word_embeddings: true,
         attention_bias: false, rope_theta: 1e6, sliding_window: 4096, sliding_window_pattern: 6, layer_types: null,
         final_logit_softcapping: null)"));
}

void add_qwens(std::vector<Family>& all) {
  const Family qwen2{.type = "qwen2", .prefix = "Qwen2",
      .defaults = R"(vocab_size: 151936, intermediate_size: 22016, num_key_value_heads: 32, use_sliding_window: false,
                     sliding_window: 4096, max_window_layers: 28, layer_types: null)",
      .biases = {.qkv = kYes}};
  all.push_back(qwen2);
  Family qwen2_vl = variant_of(qwen2, "qwen2_vl_text", "Qwen2VL",
      R"(vocab_size: 152064, hidden_size: 8192, intermediate_size: 29568, num_hidden_layers: 80, num_attention_heads: 64,
         num_key_value_heads: 8, rms_norm_eps: 1e-5, rope_theta: 1e6)");
  qwen2_vl.classes.mlp = "Qwen2MLP";
  qwen2_vl.path = {{"model", "*TextModel"}};
  all.push_back(qwen2_vl);
  all.push_back(variant_of(qwen2_vl, "qwen2_5_vl_text", "Qwen2_5_VL", qwen2_vl.defaults));
  all.push_back({.type = "qwen2_moe", .prefix = "Qwen2Moe",
      .defaults = R"(vocab_size: 151936, hidden_size: 2048, intermediate_size: 5632, num_hidden_layers: 24,
                     num_attention_heads: 16, num_key_value_heads: 16, qkv_bias: true, num_experts: 60,
                     num_experts_per_tok: 4, moe_intermediate_size: 1408, shared_expert_intermediate_size: 5632,
                     norm_topk_prob: false, decoder_sparse_step: 1, mlp_only_layers: null, use_sliding_window: false)",
      .fixed = {"use_sliding_window"},
      .experts = {{{router, "gate"}, {experts, "experts"}, {shared, "shared_expert"}, {shared_gate, "shared_expert_gate"}}},
      .biases = {.qkv = "qkv_bias"}});

  Family qwen3{.type = "qwen3", .prefix = "Qwen3",
      .defaults = R"(vocab_size: 151936, intermediate_size: 22016, num_key_value_heads: 32, head_dim: 128,
                     attention_bias: false, use_sliding_window: false, sliding_window: 4096, max_window_layers: 28,
                     layer_types: null)",
      .attention = normed_attention(head_norm_q, head_norm_k), .biases = kAttentionBias};
  all.push_back(qwen3);
  all.push_back(variant_of(qwen3, "qwen3_vl_text", "Qwen3VLText", qwen3.defaults));

  qwen3.experts = {{{experts, "experts"}, {router, "gate"}}};
  all.push_back(variant_of(qwen3, "qwen3_moe", "Qwen3Moe",
      R"(vocab_size: 151936, hidden_size: 2048, intermediate_size: 6144, num_hidden_layers: 24, num_key_value_heads: 4,
         attention_bias: false, use_sliding_window: false, sliding_window: 4096, num_experts: 128, num_experts_per_tok: 8,
         moe_intermediate_size: 768, norm_topk_prob: false, decoder_sparse_step: 1, mlp_only_layers: null)"));
  qwen3.experts.normalize = kYes;
  all.push_back(variant_of(qwen3, "qwen3_vl_moe_text", "Qwen3VLMoeText",
      R"(vocab_size: 151936, hidden_size: 2048, intermediate_size: 5632, num_hidden_layers: 24, num_attention_heads: 16,
         num_key_value_heads: 16, attention_bias: false, rope_theta: 5e5, num_experts: 60, num_experts_per_tok: 4,
         moe_intermediate_size: 1408, decoder_sparse_step: 1, mlp_only_layers: null)"));
}

void add_deepseek_likes(std::vector<Family>& all) {
  Family deepseek{.type = "deepseek_v2", .prefix = "DeepseekV2",
      .defaults = R"(vocab_size: 102400, attention_bias: false, mlp_bias: false, q_lora_rank: 1536, kv_lora_rank: 512,
                     qk_nope_head_dim: 128, qk_rope_head_dim: 64, v_head_dim: 128, num_experts: 64, n_shared_experts: 2,
                     num_experts_per_tok: null, moe_intermediate_size: 1407, first_k_dense_replace: 0, n_group: null,
                     topk_group: null, topk_method: "greedy")",
      .classes = {.moe = "*Moe", .router = "*TopkRouter"}, .attention = {{latent, "q_proj"}, {output, "o_proj"}},
      .experts = {{{experts, "experts"}, {router, "gate"}, {shared, "shared_experts"}}}, .biases = kLlamaBiases};
  all.push_back(deepseek);

  deepseek.classes.moe = "*MoE";
  deepseek.experts.router = RouterKind::grouped_sigmoid;
  all.push_back(variant_of(deepseek, "deepseek_v3", "DeepseekV3",
      R"(vocab_size: 129280, hidden_size: 7168, intermediate_size: 18432, num_hidden_layers: 61, num_attention_heads: 128,
         attention_bias: false, q_lora_rank: 1536, kv_lora_rank: 512, qk_nope_head_dim: 128, qk_rope_head_dim: 64,
         v_head_dim: 128, num_experts: 256, n_shared_experts: 1, num_experts_per_tok: 8, moe_intermediate_size: 2048,
         first_k_dense_replace: 3, norm_topk_prob: true, n_group: 8, topk_group: 4)"));

  deepseek.attention = normed_attention(head_norm_q, head_norm_k, "use_qk_norm");
  deepseek.biases = {.qkv = "attention_bias"};
  all.push_back(variant_of(deepseek, "glm4_moe", "Glm4Moe",
      R"(vocab_size: 151552, intermediate_size: 10944, num_hidden_layers: 46, num_attention_heads: 96,
         num_key_value_heads: 8, rms_norm_eps: 1e-5, attention_bias: false, partial_rotary_factor: 0.5, use_qk_norm: false,
         n_group: 1, topk_group: 1,
         num_experts: 128, n_shared_experts: 1, num_experts_per_tok: 8, moe_intermediate_size: 1408,
         first_k_dense_replace: 1, norm_topk_prob: true)"));
}

void add_other_mixtures(std::vector<Family>& all) {
  all.push_back({.type = "mixtral", .prefix = "Mixtral",
      .defaults = R"(intermediate_size: 14336, num_key_value_heads: 8, rms_norm_eps: 1e-5, rope_theta: 1e6,
                     sliding_window: null, num_experts: 8, num_experts_per_tok: 2)",
      .experts = {.parts = {{router, "gate"}, {experts, "experts"}}, .normalize = kYes, .fp32_weights = true}});
  all.push_back({.type = "olmoe", .prefix = "Olmoe",
      .defaults = R"(vocab_size: 50304, hidden_size: 2048, intermediate_size: 2048, num_hidden_layers: 16,
                     num_attention_heads: 16, rms_norm_eps: 1e-5, attention_bias: false, num_experts: 64,
                     num_experts_per_tok: 8, norm_topk_prob: false)",
      .attention = normed_attention(full_norm_q, full_norm_k), .experts = {{{router, "gate"}, {experts, "experts"}}},
      .biases = kAttentionBias});
  all.push_back({.type = "granitemoe", .prefix = "GraniteMoe",
      .defaults = "attention_bias: false, num_experts: 8, num_experts_per_tok: 2", .classes = {.moe = "*MoE"},
      .block = {{attention, "self_attn"}, {before_attention, "input_layernorm"}, {before_mlp, "post_attention_layernorm"}, {mlp, "block_sparse_moe"}},
      .experts = {{{router, "router"}, {experts, "experts"}}, RouterKind::top_k_softmax}, .biases = kAttentionBias});
  all.push_back({.type = "gpt_oss", .prefix = "GptOss",
      .defaults = R"(vocab_size: 201088, hidden_size: 2880, intermediate_size: 2880, num_hidden_layers: 36,
                     num_attention_heads: 64, num_key_value_heads: 8, head_dim: 64, rms_norm_eps: 1e-5, rope_theta: 150000,
                     attention_bias: true, sliding_window: 128, sliding_window_pattern: 2, layer_types: null,
                     num_experts: 128, num_experts_per_tok: 4)",
      .classes = {.moe = "*MLP"},
      .attention = {{sinks, "sinks"}, {query, "q_proj"}, {key, "k_proj"}, {value, "v_proj"}, {output, "o_proj"}},
      .experts = {.parts = {{router, "router"}, {experts, "experts"}}, .router = RouterKind::top_k_softmax, .transposed = true},
      .biases = {.qkv = "attention_bias", .output = "attention_bias", .experts = kYes}, .norm = NormKind::rms_fp32, .has_sdpa = false,
      .softmax_in_fp32 = false, .adjust = [](Family&, ModelConfig& config) { config.set("hidden_act", "clamped_silu"); }});
  all.push_back({.type = "llama4_text", .prefix = "Llama4Text",
      .defaults = R"(vocab_size: 202048, hidden_size: 5120, moe_intermediate_size: 8192, intermediate_size_mlp: 16384,
                     num_hidden_layers: 48, num_attention_heads: 40, num_key_value_heads: 8, head_dim: 128,
                     rms_norm_eps: 1e-5, rope_theta: 5e5, attention_bias: false, use_qk_norm: true, no_rope_layers: null,
                     no_rope_layer_interval: 4, sliding_window: 8192, sliding_window_pattern: 4, layer_types: null,
                     num_experts: 16, num_experts_per_tok: 1, n_shared_experts: 1, decoder_sparse_step: 1, moe_layers: null)",
      .spellings = {{"moe_intermediate_size", "intermediate_size"}, {"sliding_window", "attention_chunk_size"},
                    {"sliding_window_pattern", "no_rope_layer_interval"}, {"decoder_sparse_step", "interleave_moe_layer_step"}},
      .classes = {.root = "Llama4ForCausalLM", .moe = "*Moe", .router = "Llama4Router"},
      .block = {{attention, "self_attn"}, {mlp, "feed_forward"}, {before_attention, "input_layernorm"}, {before_mlp, "post_attention_layernorm"}},
      .attention = {{query, "q_proj"}, {key, "k_proj"}, {value, "v_proj"}, {output, "o_proj"}, {plain_norm_qk, "qk_norm", "use_qk_norm"}},
      .mlp = {{gate, "gate_proj"}, {up, "up_proj"}, {down, "down_proj"}, {activation, "activation_fn"}},
      .experts = {.parts = {{experts, "experts"}, {router, "router"}, {shared, "shared_expert"}}, .router = RouterKind::sigmoid_dense, .transposed = true},
      .biases = kAttentionBias,
      .adjust_layer = [](ModelConfig& config, Count layer) { config.set("layer_type", layer_slides(config, layer) ? "chunked_attention" : "full_attention"); }});
}

void adjust_falcon(Family& family, ModelConfig& config) {
  const bool new_decoder = config.holds("new_decoder_architecture");
  if (!new_decoder) config.set("num_key_value_heads", config.holds("multi_query") ? Value(1) : Value());
  if (!config.holds("parallel_attn")) {
    family.block.insert(family.block.end(), {{before_mlp, "post_attention_layernorm"}, {before_attention, "input_layernorm"}});
  } else if (config.size_or("num_ln_in_parallel_attn", new_decoder ? 2 : 1) == 2) {
    family.block.insert(family.block.end(), {{before_attention, "ln_attn"}, {before_mlp, "ln_mlp"}});
  } else {
    family.block.push_back({before_attention, "input_layernorm"});
  }
}

void add_gpt_likes(std::vector<Family>& all) {
  const PartList<AttentionPart> one_projection{{qkv, "query_key_value"}, {output, "dense"}};
  all.push_back({.type = "gpt2", .prefix = "GPT2",
      .defaults = R"(vocab_size: 50257, hidden_size: 768, intermediate_size: null, num_hidden_layers: 12,
                     num_attention_heads: 12, max_position_embeddings: 1024, hidden_act: "gelu_new", rms_norm_eps: 1e-5,
                     attention_dropout: 0.1, resid_pdrop: 0.1, embd_pdrop: 0.1, tie_word_embeddings: true,
                     add_cross_attention: false)",
      .spellings = {{"intermediate_size", "n_inner"}, {"max_position_embeddings", "n_positions"}, {"attention_dropout", "attn_pdrop"}},
      .fixed = {"add_cross_attention"}, .classes = {.root = "*LMHeadModel", .block = "*Block", .linear = "Conv1D"},
      .path = {{"transformer", "*Model"}}, .trunk = {{tokens, "wte"}, {positions, "wpe"}, {blocks, "h"}, {final_norm, "ln_f"}},
      .block = {{before_attention, "ln_1"}, {attention, "attn"}, {before_mlp, "ln_2"}, {mlp, "mlp"}},
      .attention = {{qkv, "c_attn"}, {output, "c_proj"}}, .mlp = {{up, "c_fc"}, {down, "c_proj"}, {activation, "act"}},
      .biases = kAllBiases, .norm = NormKind::layer, .softmax_in_fp32 = false});
  all.push_back({.type = "gpt_neox", .prefix = "GPTNeoX",
      .defaults = R"(vocab_size: 50432, hidden_size: 6144, intermediate_size: 24576, num_hidden_layers: 44,
                     num_attention_heads: 64, hidden_act: "gelu", rms_norm_eps: 1e-5, partial_rotary_factor: 0.25,
                     attention_bias: true, use_parallel_residual: true, resid_pdrop: 0, embd_pdrop: 0)",
      .spellings = {{"partial_rotary_factor", "rotary_pct"}, {"rope_theta", "rotary_emb_base"}, {"resid_pdrop", "hidden_dropout"}, {"embd_pdrop", "hidden_dropout"}},
      .classes = {.block = "*Layer"}, .path = {{"gpt_neox", "*Model"}},
      .trunk = {{tokens, "embed_in"}, {blocks, "layers"}, {final_norm, "final_layer_norm"}, {rotary, "rotary_emb"}},
      .block = {{before_attention, "input_layernorm"}, {before_mlp, "post_attention_layernorm"}, {attention, "attention"}, {mlp, "mlp"}},
      .attention = one_projection, .mlp = {{up, "dense_h_to_4h"}, {down, "dense_4h_to_h"}, {activation, "act"}},
      .biases = {.qkv = "attention_bias", .output = "attention_bias", .mlp = kYes, .norm = kYes}, .norm = NormKind::layer,
      .parallel = "use_parallel_residual"});
  all.push_back({.type = "opt", .prefix = "OPT",
      .defaults = R"(vocab_size: 50272, hidden_size: 768, intermediate_size: 3072, num_hidden_layers: 12,
                     num_attention_heads: 12, max_position_embeddings: 2048, hidden_act: "relu", rms_norm_eps: 1e-5,
                     resid_pdrop: 0.1, enable_bias: true, tie_word_embeddings: true, word_embed_proj_dim: null,
                     do_layer_norm_before: true, layer_norm_elementwise_affine: true, _remove_final_layer_norm: false)",
      .spellings = {{"intermediate_size", "ffn_dim"}, {"resid_pdrop", "dropout"}, {"initializer_range", "init_std"}},
      .path = {{"model", "*Model"}, {"decoder", "*Decoder"}},
      .trunk = {{tokens, "embed_tokens"}, {positions, "embed_positions"}, {project_out, "project_out"}, {project_in, "project_in"},
                {final_norm, "final_layer_norm", "final_norm"}, {blocks, "layers"}},
      .block = {{attention, "self_attn"}, {before_attention, "self_attn_layer_norm"}, {mlp, ""}, {before_mlp, "final_layer_norm"}},
      .attention = {{key, "k_proj"}, {value, "v_proj"}, {query, "q_proj"}, {output, "out_proj"}},
      .mlp = {{activation, "activation_fn"}, {up, "fc1"}, {down, "fc2"}},
      .biases = {.qkv = "enable_bias", .output = "enable_bias", .mlp = "enable_bias", .norm = kYes}, .norm = NormKind::layer,
      .scaled_norms = "layer_norm_elementwise_affine", .norms_first = "do_layer_norm_before", .position_offset = 2,
      .adjust = [](Family&, ModelConfig& config) {
        config.set("final_norm", config.holds("do_layer_norm_before") && !config.holds("_remove_final_layer_norm"));
      }});
  all.push_back({.type = "bloom", .prefix = "Bloom",
      .defaults = R"(vocab_size: 250880, hidden_size: 64, intermediate_size: null, num_hidden_layers: 2,
                     num_attention_heads: 8, hidden_act: "gelu_pytorch_tanh", rms_norm_eps: 1e-5, resid_pdrop: 0,
                     tie_word_embeddings: true)",
      .spellings = {{"resid_pdrop", "hidden_dropout"}}, .classes = {.block = "*Block"}, .path = {{"transformer", "*Model"}},
      .trunk = {{tokens, "word_embeddings"}, {embedding_norm, "word_embeddings_layernorm"}, {blocks, "h"}, {final_norm, "ln_f"}},
      .block = {{before_attention, "input_layernorm"}, {attention, "self_attention"}, {before_mlp, "post_attention_layernorm"}, {mlp, "mlp"}},
      .attention = one_projection, .mlp = {{up, "dense_h_to_4h"}, {activation, "gelu_impl"}, {down, "dense_4h_to_h"}},
      .biases = kAllBiases, .norm = NormKind::layer, .alibi = kYes, .has_sdpa = false});
  all.push_back({.type = "falcon", .prefix = "Falcon",
      .defaults = R"(vocab_size: 65024, hidden_size: 4544, intermediate_size: null, num_attention_heads: 71,
                     hidden_act: "gelu", rms_norm_eps: 1e-5, resid_pdrop: 0, tie_word_embeddings: true, bias: false,
                     alibi: false, new_decoder_architecture: false, multi_query: true, parallel_attn: true,
                     num_ln_in_parallel_attn: null)",
      .spellings = {{"intermediate_size", "ffn_hidden_size"}, {"num_key_value_heads", "num_kv_heads"}, {"hidden_act", "activation"}, {"resid_pdrop", "hidden_dropout"}},
      .classes = {.linear = "*Linear"}, .path = {{"transformer", "*Model"}},
      .trunk = {{tokens, "word_embeddings"}, {blocks, "h"}, {final_norm, "ln_f"}, {rotary, "rotary_emb"}},
      .block = {{attention, "self_attention"}, {mlp, "mlp"}},
      .attention = one_projection, .mlp = {{up, "dense_h_to_4h"}, {activation, "act"}, {down, "dense_4h_to_h"}},
      .biases = {.qkv = "bias", .output = "bias", .mlp = "bias", .norm = kYes}, .norm = NormKind::layer,
      .parallel = "parallel_attn", .alibi = "alibi", .adjust = adjust_falcon});
  all.push_back({.type = "mpt", .prefix = "Mpt",
      .defaults = R"(vocab_size: 50368, hidden_size: 2048, intermediate_size: null, num_hidden_layers: 24,
                     num_attention_heads: 16, hidden_act: "gelu", rms_norm_eps: 1e-5, resid_pdrop: 0,
                     tie_word_embeddings: true, expansion_ratio: 4)",
      .spellings = {{"max_position_embeddings", "max_seq_len"}, {"attention_dropout", "attn_config.attn_pdrop"}, {"resid_pdrop", "attn_config.attn_pdrop"}},
      .fixed = {"expansion_ratio"}, .classes = {.block = "*Block"}, .path = {{"transformer", "*Model"}},
      .trunk = {{tokens, "wte"}, {blocks, "blocks"}, {final_norm, "norm_f"}},
      .block = {{before_attention, "norm_1"}, {attention, "attn"}, {before_mlp, "norm_2"}, {mlp, "ffn"}},
      .attention = {{qkv, "Wqkv"}, {output, "out_proj"}}, .mlp = {{up, "up_proj"}, {activation, "act"}, {down, "down_proj"}},
      .norm = NormKind::layer, .alibi = kYes, .has_sdpa = false});
}

void add_layer_normed_llama_likes(std::vector<Family>& all) {
  const PartList<BlockPart> one_norm{{attention, "self_attn"}, {mlp, "mlp"}, {before_attention, "input_layernorm"}};
  all.push_back({.type = "starcoder2", .prefix = "Starcoder2",
      .defaults = R"(vocab_size: 49152, hidden_size: 3072, intermediate_size: 12288, num_hidden_layers: 30,
                     num_attention_heads: 24, num_key_value_heads: 2, hidden_act: "gelu_pytorch_tanh", rms_norm_eps: 1e-5,
                     sliding_window: null, resid_pdrop: 0, embd_pdrop: 0, use_bias: true, tie_word_embeddings: true)",
      .spellings = {{"rms_norm_eps", "norm_epsilon"}, {"resid_pdrop", "residual_dropout"}, {"embd_pdrop", "embedding_dropout"}},
      .mlp = {{up, "c_fc"}, {down, "c_proj"}, {activation, "act"}},
      .biases = {.qkv = "use_bias", .output = "use_bias", .mlp = "use_bias", .norm = kYes}, .norm = NormKind::layer});
  all.push_back({.type = "phi", .prefix = "Phi",
      .defaults = R"(vocab_size: 51200, hidden_size: 2048, intermediate_size: 8192, num_hidden_layers: 24,
                     hidden_act: "gelu_new", rms_norm_eps: 1e-5, partial_rotary_factor: 0.5, resid_pdrop: 0, embd_pdrop: 0,
                     qk_layernorm: false)",
      .trunk = {{tokens, "embed_tokens"}, {blocks, "layers"}, {rotary, "rotary_emb"}, {final_norm, "final_layernorm"}}, .block = one_norm,
      .attention = {{query, "q_proj"}, {key, "k_proj"}, {value, "v_proj"}, {output, "dense"},
                    {head_norm_q, "q_layernorm", "qk_layernorm"}, {head_norm_k, "k_layernorm", "qk_layernorm"}},
      .mlp = {{activation, "activation_fn"}, {up, "fc1"}, {down, "fc2"}},
      .biases = {.qkv = kYes, .output = kYes, .mlp = kYes, .norm = kYes, .head = kYes}, .norm = NormKind::layer, .parallel = kYes});
  all.push_back({.type = "cohere", .prefix = "Cohere",
      .defaults = R"(vocab_size: 256000, hidden_size: 8192, intermediate_size: 22528, num_hidden_layers: 40,
                     num_attention_heads: 64, rms_norm_eps: 1e-5, rope_theta: 5e5, attention_bias: false,
                     tie_word_embeddings: true, use_qk_norm: false)",
      .classes = {.layer_norm = "*LayerNorm"}, .block = one_norm,
      .attention = normed_attention(each_head_norm_q, each_head_norm_k, "use_qk_norm"), .biases = kAttentionBias,
      .norm = NormKind::layer_fp32, .parallel = kYes});
}
// clang-format on

std::vector<Family> all_families() {
  std::vector<Family> all;
  for (const auto add : {add_llama_likes, add_gemmas, add_qwens, add_deepseek_likes, add_other_mixtures, add_gpt_likes,
                         add_layer_normed_llama_likes, add_recent_families, add_related_families, add_hybrids}) {
    add(all);
  }
  return all;
}

}  // namespace
}  // namespace family_table

std::span<const Family> families() {
  static const std::vector<Family> kFamilies = family_table::all_families();
  return kFamilies;
}

const Family* find_family(std::string_view type) {
  const auto all = families();
  const auto found = std::ranges::find(all, type, &Family::type);
  return found == all.end() ? nullptr : &*found;
}

}  // namespace rankcast
