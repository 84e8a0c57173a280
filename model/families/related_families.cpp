// Families that are a few fields away from an earlier entry. The defaults are those of the config classes of
// transformers 5.27, and the functions mirror their __post_init__.
#include "model/families/family_table.hpp"

namespace rankcast::family_table {
namespace {

void start_with_a_dense_layer(Family&, ModelConfig& config) { config.set("first_k_dense_replace", 1); }

/// Beside layers with a window, those without one have no positions.
void rotate_only_in_windows(ModelConfig& config, Count layer) {
  if (!config.at("sliding_window").is_null() && !layer_slides(config, layer)) config.set("partial_rotary_factor", 0);
}

void adjust_laguna(Family& family, ModelConfig& config) {
  start_with_a_dense_layer(family, config);
  config.set("layer_type", "full_attention");
  const bool by_head = config.at("gating") == true || config.at("gating") == "per-head";
  family.attention.push_back({by_head ? head_gate : output_gate, "g_proj"});
}

void adjust_laguna_layer(ModelConfig& config, Count layer) {
  if (const Value* heads = entry_for_layer(config, "num_attention_heads_per_layer", layer))
    config.set("num_attention_heads", *heads);
  config.set("partial_rotary_factor", config.at(layer_slides(config, layer) ? "sliding_rotary" : "full_rotary"));
}

// clang-format off
void add_dense_relatives(std::vector<Family>& all) {
  Family llama = entry_of(all, "llama");
  llama.shared_defaults = llama.defaults;
  all.push_back(variant_of(llama, "cwm", "Cwm",
      R"(vocab_size: 128256, hidden_size: 6144, intermediate_size: 21504, num_hidden_layers: 64, num_attention_heads: 48,
         num_key_value_heads: 8, head_dim: 128, rms_norm_eps: 1e-5, rope_theta: 1e6, sliding_window: 8192, layer_types: null)"));
  all.back().adjust_layer = [](ModelConfig& config, Count layer) { config.set("layer_type", layer % 4 == 0 ? "full_attention" : "sliding_attention"); };
  all.push_back(variant_of(llama, "seed_oss", "SeedOss",
      R"(vocab_size: 155136, intermediate_size: 27648, num_hidden_layers: 64, num_attention_heads: 80, num_key_value_heads: 8,
         head_dim: 128, attention_bias: true, attention_out_bias: false, attention_dropout: 0.1, resid_pdrop: 0.1)"));
  all.back().spellings = {{"resid_pdrop", "residual_dropout"}};
  all.back().biases.output = "attention_out_bias";
  all.push_back(variant_of(llama, "olmo", "Olmo", "vocab_size: 50304"));
  all.back().norm = NormKind::layer;
  all.back().scaled_norms = kNo;

  llama.mlp = {{up, "up_proj"}, {down, "down_proj"}, {activation, "act_fn"}};
  all.push_back(variant_of(llama, "arcee", "Arcee", R"(hidden_size: 2560, intermediate_size: 18432, hidden_act: "relu2", rms_norm_eps: 1e-5)"));
  llama.spellings = {{"rms_norm_eps", "norm_eps"}};
  llama.biases.norm = kYes;
  llama.norm = NormKind::layer;
  all.push_back(variant_of(llama, "nemotron", "Nemotron",
      R"(vocab_size: 256000, hidden_size: 6144, intermediate_size: 24576, num_attention_heads: 48, hidden_act: "relu2",
         rms_norm_eps: 1e-5, partial_rotary_factor: 0.5)"));

  Family glm = entry_of(all, "glm4");
  glm.shared_defaults = glm.defaults;
  all.push_back(variant_of(glm, "glm4v_text", "Glm4vText", "head_dim: null, rms_norm_eps: 1e-5"));
  glm.block = Family().block;
  all.push_back(variant_of(glm, "glm", "Glm", ""));

  Family gemma = entry_of(all, "gemma2");
  gemma.block = {{attention, "self_attn"}, {mlp, "mlp"}, {before_attention, "input_layernorm"}, {before_mlp, "pre_feedforward_layernorm"}};
  all.push_back(variant_of(gemma, "vaultgemma", "VaultGemma", gemma.defaults));

  all.push_back({.type = "exaone4", .prefix = "Exaone4",
      .shared_defaults = R"(vocab_size: 102400, intermediate_size: 16384, num_key_value_heads: 32, rms_norm_eps: 1e-5, sliding_window: 4096,
                            sliding_window_pattern: 4, layer_types: null)",
      .block = entry_of(all, "olmo2").block, .attention = normed_attention(head_norm_q, head_norm_k), .adjust_layer = rotate_only_in_windows});
  all.push_back({.type = "stablelm", .prefix = "StableLm",
      .defaults = R"(vocab_size: 50304, hidden_size: 2560, intermediate_size: 6912, num_key_value_heads: 32, rms_norm_eps: 1e-5,
                     partial_rotary_factor: 0.25, use_qkv_bias: false, use_parallel_residual: false, qk_layernorm: false)",
      .fixed = {"qk_layernorm"}, .biases = {.qkv = "use_qkv_bias", .norm = kYes}, .norm = NormKind::layer, .parallel = "use_parallel_residual",
      .adjust = [](Family& family, ModelConfig& config) { if (config.holds(family.parallel)) family.block.pop_back(); }});

  Family bigcode = entry_of(all, "gpt2");
  bigcode.shared_defaults = bigcode.defaults;
  bigcode.classes = {.block = "*Block"};
  bigcode.idle_keys = " attention_softmax_in_fp32 ";
  bigcode.softmax_in_fp32 = true;
  bigcode.adjust = [](Family&, ModelConfig& config) { config.set("num_key_value_heads", config.holds("multi_query") ? Value(1) : Value()); };
  all.push_back(variant_of(bigcode, "gpt_bigcode", "GPTBigCode", R"(hidden_act: "gelu_pytorch_tanh", multi_query: true)"));
}

void add_latent_relatives(std::vector<Family>& all) {
  Family deepseek = entry_of(all, "deepseek_v3");
  deepseek.shared_defaults = deepseek.defaults;
  deepseek.spellings = {{"n_shared_experts", "num_shared_experts"}};
  all.push_back(variant_of(deepseek, "sarvam_mla", "SarvamMLA",
      R"(vocab_size: 262144, hidden_size: 4096, intermediate_size: 16384, num_hidden_layers: 32, num_attention_heads: 64, q_lora_rank: null,
         num_experts: 128, first_k_dense_replace: 1, n_group: 1, topk_group: 1)"));

  Family dense{.shared_defaults = "attention_bias: false, mlp_bias: false, tie_word_embeddings: true", .attention = deepseek.attention, .biases = kLlamaBiases};
  all.push_back(variant_of(dense, "youtu", "Youtu",
      R"(vocab_size: 128256, hidden_size: 2048, intermediate_size: 6144, num_attention_heads: 16, q_lora_rank: 1536, kv_lora_rank: 512,
         qk_nope_head_dim: 128, qk_rope_head_dim: 64, v_head_dim: 128)"));
  dense.idle_keys = " dim_model_base ";
  dense.scaled_embedding = true;
  dense.adjust = [](Family&, ModelConfig& config) {
    config.set("v_head_dim", config.size_or("v_head_dim", config.size("hidden_size") / config.size("num_attention_heads")));
  };
  all.push_back(variant_of(dense, "minicpm3", "MiniCPM3",
      R"(vocab_size: 73448, hidden_size: 2560, intermediate_size: 6400, num_hidden_layers: 62, num_attention_heads: 40, rms_norm_eps: 1e-5,
         q_lora_rank: 768, kv_lora_rank: 256, qk_nope_head_dim: 64, qk_rope_head_dim: 32, v_head_dim: null)"));
}

void add_sigmoid_mixtures(std::vector<Family>& all) {
  Family glm = entry_of(all, "glm4_moe");
  glm.shared_defaults = glm.defaults;
  glm.spellings = {{"n_shared_experts", "num_shared_experts"}};
  all.push_back(variant_of(glm, "glm4v_moe_text", "Glm4vMoeText", "vocab_size: 151424, attention_bias: true"));
  all.back().attention = Family().attention;
  all.push_back(variant_of(glm, "sarvam_moe", "SarvamMoE",
      R"(vocab_size: 262144, intermediate_size: 8192, num_hidden_layers: 19, num_attention_heads: 64, num_key_value_heads: 4, head_dim: 64,
         rms_norm_eps: 1e-6, partial_rotary_factor: 1, use_qk_norm: true, num_experts_per_tok: 6, moe_intermediate_size: 1024)"));
  all.push_back(variant_of(glm, "solar_open", "SolarOpen",
      R"(vocab_size: 196608, num_hidden_layers: 48, num_attention_heads: 64, head_dim: 128, partial_rotary_factor: 1,
         moe_intermediate_size: 1280, first_k_dense_replace: 0)"));

  glm.attention = normed_attention(head_norm_q, head_norm_k);
  glm.biases = kAttentionBias;
  all.push_back(variant_of(glm, "dots1", "Dots1",
      R"(vocab_size: 152064, hidden_size: 4608, num_hidden_layers: 62, num_attention_heads: 32, num_key_value_heads: 32, rms_norm_eps: 1e-6,
         partial_rotary_factor: 1, sliding_window: 4096, max_window_layers: 62, layer_types: null, first_k_dense_replace: 0,
         norm_topk_prob: false)"));
  glm.shared_defaults = entry_of(all, "exaone4").shared_defaults;
  glm.adjust_layer = rotate_only_in_windows;
  all.push_back(variant_of(glm, "exaone_moe", "ExaoneMoe",
      R"(num_experts: 64, num_experts_per_tok: 8, n_shared_experts: 1, moe_intermediate_size: 1024, first_k_dense_replace: 1,
         mlp_layer_types: null, norm_topk_prob: true, n_group: 1, topk_group: 1)"));

  all.push_back({.type = "hy_v3", .prefix = "HYV3",
      .defaults = R"(vocab_size: 120832, intermediate_size: 13312, num_hidden_layers: 80, num_attention_heads: 64, num_key_value_heads: 8,
                     head_dim: 128, rms_norm_eps: 1e-5, attention_bias: false, mlp_bias: false, num_experts: 192, num_experts_per_tok: 8,
                     n_shared_experts: 1, moe_intermediate_size: 1536, mlp_layer_types: null)",
      .spellings = glm.spellings, .idle_keys = " enable_moe_fp32_combine ", .classes = {.moe = "*MoE"}, .attention = glm.attention,
      .experts = {{{router, "gate"}, {experts, "experts"}, {shared, "shared_experts"}}, RouterKind::grouped_sigmoid, kYes},
      .biases = kLlamaBiases, .adjust = start_with_a_dense_layer});
}

void add_gated_attention(std::vector<Family>& all) {
  Family trinity{.type = "afmoe", .prefix = "Afmoe",
      .defaults = R"(vocab_size: 200192, hidden_size: 2048, intermediate_size: 6144, num_attention_heads: 16, head_dim: 128, rms_norm_eps: 1e-5,
                     attention_bias: false, sliding_window: 1024, sliding_window_pattern: 4, layer_types: null, num_experts: 64,
                     num_experts_per_tok: 6, n_shared_experts: 2, moe_intermediate_size: 1408, first_k_dense_replace: 1)",
      .spellings = {{"sliding_window_pattern", "global_attn_every_n_layers"}, {"n_shared_experts", "num_shared_experts"}, {"first_k_dense_replace", "num_dense_layers"}},
      .idle_keys = " mup_enabled ", .classes = {.router = "Linear"},
      .block = {{attention, "self_attn"}, {before_attention, "input_layernorm"}, {after_attention, "post_attention_layernorm"},
                {before_mlp, "pre_mlp_layernorm"}, {after_mlp, "post_mlp_layernorm"}, {mlp, "mlp"}},
      .attention = normed_attention(head_norm_q, head_norm_k),
      .experts = {.parts = {{block_bias, "expert_bias"}, {router, "router.gate"}, {shared, "shared_experts"}, {experts, "experts"}},
                  .normalize = kYes, .fp32_weights = true},
      .biases = kAttentionBias, .norm = NormKind::rms_fp32, .adjust_layer = rotate_only_in_windows};
  trinity.attention.push_back({output_gate, "gate_proj"});
  all.push_back(trinity);

  all.push_back({.type = "laguna", .prefix = "Laguna",
      .defaults = R"(vocab_size: 100352, hidden_size: 2048, intermediate_size: 8192, num_hidden_layers: 40, num_attention_heads: 48,
                     num_key_value_heads: 8, head_dim: 128, attention_bias: false, gating: true, sliding_window: 512, layer_types: null,
                     num_attention_heads_per_layer: null, full_rotary: 0.5, sliding_rotary: 1, num_experts: 256, num_experts_per_tok: 8,
                     moe_intermediate_size: 512, shared_expert_intermediate_size: 512, mlp_layer_types: null)",
      .spellings = {{"full_rotary", "rope_parameters.full_attention.partial_rotary_factor"},
                    {"sliding_rotary", "rope_parameters.sliding_attention.partial_rotary_factor"}},
      .idle_keys = " moe_apply_router_weight_on_input partial_rotary_factor ", .attention = normed_attention(head_norm_q, head_norm_k),
      .experts = {.parts = {{experts, "experts"}, {router, "gate"}, {router_bias, "e_score_correction_bias"}, {shared, "shared_experts"}}, .normalize = kYes},
      .biases = kAttentionBias, .adjust = adjust_laguna, .adjust_layer = adjust_laguna_layer});
}

void add_softmax_mixtures(std::vector<Family>& all) {
  Family mellum = variant_of(entry_of(all, "qwen3_moe"), "mellum", "Mellum",
      R"(vocab_size: 98304, hidden_size: 2304, intermediate_size: 7168, num_hidden_layers: 28, num_key_value_heads: 4, head_dim: 128,
         attention_bias: false, sliding_window: 1024, layer_types: null, num_experts: 64, num_experts_per_tok: 8,
         moe_intermediate_size: 896, norm_topk_prob: true, mlp_layer_types: null)");
  mellum.adjust = [](Family&, ModelConfig& config) { config.set("layer_type", "full_attention"); };
  all.push_back(mellum);

  Family olmo = variant_of(entry_of(all, "olmo2"), "flex_olmo", "FlexOlmo",
      "vocab_size: 100352, rope_theta: 5e5, attention_bias: false, num_experts: 7, num_experts_per_tok: 5, norm_topk_prob: false");
  olmo.experts = entry_of(all, "olmoe").experts;
  all.push_back(olmo);

  all.push_back({.type = "phimoe", .prefix = "Phimoe",
      .defaults = R"(vocab_size: 32064, intermediate_size: 6400, num_key_value_heads: 8, rms_norm_eps: 1e-5, rope_theta: 1e6, sliding_window: null,
                     attention_bias: false, lm_head_bias: false, num_experts: 16, num_experts_per_tok: 2)",
      .experts = {.parts = {{router, "router"}, {experts, "experts"}}, .normalize = kNo},
      .biases = {.qkv = "attention_bias", .output = "attention_bias", .norm = kYes, .head = "lm_head_bias"}, .norm = NormKind::layer});
}
// clang-format on

}  // namespace

void add_related_families(std::vector<Family>& all) {
  for (const auto add :
       {add_dense_relatives, add_latent_relatives, add_sigmoid_mixtures, add_gated_attention, add_softmax_mixtures})
    add(all);
}

}  // namespace rankcast::family_table
