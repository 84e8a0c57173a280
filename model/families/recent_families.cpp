// Families that vary those of families.cpp. The defaults are those of the config classes of transformers 5.27, and the
// functions mirror their __post_init__.
#include <algorithm>
#include <string>

#include "base/quantity.hpp"
#include "model/families/family_table.hpp"

namespace rankcast::family_table {
namespace {

void adjust_glm_dsa_layer(ModelConfig& config, Count layer) {
  const Count since_offset = std::max<Count>(layer + 1 - config.size_or("index_skip_topk_offset", 0), 0);
  bool indexes = since_offset % config.size_or("index_topk_freq", 1) == 0;
  const Value& pattern = config.at("index_topk_pattern");
  if (pattern.is_text() && layer < std::ssize(pattern.as_text())) indexes = pattern.as_text()[layer] == 'F';
  for (const char* list : {"index_topk_pattern", "indexer_types"}) {
    if (const Value* type = entry_for_layer(config, list, layer)) indexes = *type == "full";
  }
  config.set("own_indexer", indexes);
}

void adjust_deepseek_v4(Family&, ModelConfig& config) {
  const auto head = static_cast<double>(config.size("head_dim"));
  if (config.at("partial_rotary_factor").is_null())
    config.set("partial_rotary_factor", static_cast<double>(config.size_or("qk_rope_head_dim", 0)) / head);
  if (config.at("partial_rotary_factor") == 0.0) config.set("partial_rotary_factor", 0.125);
  config.set("n_shared_experts", 1);  // whatever the config says
}

void adjust_deepseek_v4_layer(ModelConfig& config, Count layer) {
  Count ratio = layer >= 2 && layer % 2 == 1 ? 4 : 128;
  if (const Value* entry = entry_for_layer(config, "compress_ratios", layer)) ratio = to_count(*entry).value_or(-1);
  if (ratio != 0 && ratio != 4 && ratio != 128)
    config.refuse("compress_ratios", "holds an unknown ratio", "Use 0, 4 and 128");
  config.set("layer_type", ratio == 4 ? "compressed_sparse_attention" : "heavily_compressed_attention");
  if (ratio == 0) config.set("layer_type", "sliding_attention");
}

void adjust_mimo_layer(ModelConfig& config, Count layer) {
  config.set("layer_type", layer == 0 || (layer + 1) % 6 == 0 ? "full_attention" : "sliding_attention");
  if (layer_type(config, layer) != "sliding_attention") return;
  config.set("sliding", true);
  config.set("num_key_value_heads", 2 * config.size("num_key_value_heads"));
}

void adjust_gemma4(Family&, ModelConfig& config) {
  const Count layers = config.size("num_hidden_layers", kMaxLayers);
  std::vector<Value> types = config.at("layer_types").items();
  for (Count layer = std::ssize(types); layer < layers; ++layer)
    types.emplace_back((layer + 1) % 6 == 0 ? "full_attention" : "sliding_attention");
  types.back() = "full_attention";
  config.set("layer_types", Value::list(types));
  if (!config.holds("enable_moe_block")) config.set("num_experts", 0);
}

void adjust_gemma4_layer(ModelConfig& config, Count layer) {
  const bool global = layer_type(config, layer) == "full_attention";
  const bool one_projection = global && config.holds("attention_k_eq_v");
  const bool borrows = layer >= config.size("num_hidden_layers") - config.size_or("num_kv_shared_layers", 0);
  config.set("own_key", !borrows);
  config.set("own_value", !borrows && !one_projection);
  if (borrows && config.holds("use_double_wide_mlp"))
    config.set("intermediate_size", 2 * config.size("intermediate_size"));
  const Value overrides = config.at("per_layer_config");
  for (const auto& [index, keys] : overrides.members()) {
    if (to_count(index) != layer) continue;
    for (const auto& [name, size] : keys.members()) config.set(name, size);
  }
  if (!global || overrides.is_object()) return;
  config.set("head_dim", config.size("global_head_dim"));
  if (const Count heads = config.size_or("num_global_key_value_heads", 0); one_projection && heads > 0)
    config.set("num_key_value_heads", heads);
}

void adjust_minimax_layer(ModelConfig& config, Count layer) {
  const Value* type = entry_for_layer(config, "layer_types", layer);
  const Value* sparse = entry_for_layer(config, "sparse_attention_freq", layer);
  config.set("indexed", type != nullptr ? *type != "full_attention" : sparse != nullptr && to_flag(*sparse) == true);
  if (const Value* routes = entry_for_layer(config, "moe_layer_freq", layer);
      routes != nullptr && to_flag(*routes) == false)
    config.set("num_experts", 0);
}

void adjust_hunyuan_layer(ModelConfig& config, Count layer) {
  for (const char* name : {"num_experts", "num_experts_per_tok"}) {
    if (const Value* entry = entry_for_layer(config, name, layer)) config.set(name, *entry);
  }
}

// clang-format off
void add_latent_attention(std::vector<Family>& all) {
  Family deepseek = entry_of(all, "deepseek_v3");
  const std::string_view third = deepseek.defaults;
  deepseek.shared_defaults = R"(attention_bias: false, kv_lora_rank: 512, qk_rope_head_dim: 64, n_shared_experts: 1, norm_topk_prob: true,
                                n_group: 1, topk_group: 1, mlp_layer_types: null)";
  all.push_back(variant_of(deepseek, "glm4_moe_lite", "Glm4MoeLite",
      R"(vocab_size: 154880, hidden_size: 2048, intermediate_size: 10240, num_hidden_layers: 47, num_attention_heads: 20,
         rms_norm_eps: 1e-5, q_lora_rank: 768, qk_nope_head_dim: 192, v_head_dim: 256, num_experts: 64, num_experts_per_tok: 4,
         moe_intermediate_size: 1536)"));
  all.back().adjust = [](Family&, ModelConfig& config) { config.set("first_k_dense_replace", 1); };
  all.push_back(variant_of(deepseek, "mistral4", "Mistral4",
      R"(vocab_size: 131072, intermediate_size: 12288, num_hidden_layers: 36, q_lora_rank: 1024, kv_lora_rank: 256,
         qk_nope_head_dim: 64, v_head_dim: 128, num_experts: 128, num_experts_per_tok: 4, moe_intermediate_size: 2048,
         first_k_dense_replace: 0)"));

  deepseek.has_flash = false;
  deepseek.attention.push_back({indexer, "indexer"});
  all.push_back(variant_of(deepseek, "deepseek_v32", "DeepseekV32", "index_topk: 2048, index_head_dim: 128, index_n_heads: 64, mlp_layer_types: null"));
  all.back().shared_defaults = third;

  deepseek.attention.back().present = "own_indexer";
  deepseek.adjust_layer = adjust_glm_dsa_layer;
  all.push_back(variant_of(deepseek, "glm_moe_dsa", "GlmMoeDsa",
      R"(vocab_size: 154880, hidden_size: 6144, intermediate_size: 12288, num_hidden_layers: 78, num_attention_heads: 64,
         rms_norm_eps: 1e-5, q_lora_rank: 2048, qk_nope_head_dim: 192, v_head_dim: 256, num_experts: 256, num_experts_per_tok: 8,
         moe_intermediate_size: 2048, first_k_dense_replace: 3, index_topk: 2048, index_head_dim: 128, index_n_heads: 32,
         indexer_types: null, index_topk_pattern: null, index_topk_freq: 1, index_skip_topk_offset: 2)"));

  all.push_back({.type = "deepseek_v4", .prefix = "DeepseekV4",
      .defaults = R"(vocab_size: 129280, num_hidden_layers: 43, num_attention_heads: 64, num_key_value_heads: 1, head_dim: 512,
                     q_lora_rank: 1024, o_groups: 8, o_lora_rank: 1024, partial_rotary_factor: null, qk_rope_head_dim: null,
                     sliding_window: 128, layer_types: null, compress_ratios: null, compress_rate_csa: 4, compress_rate_hca: 128,
                     index_n_heads: 64, index_head_dim: 128, index_topk: 512, hc_mult: 4, hc_sinkhorn_iters: 20, mlp_bias: false,
                     num_experts: 256, num_experts_per_tok: 6, n_shared_experts: 1, moe_intermediate_size: 2048, norm_topk_prob: true)",
      .spellings = {{"compress_rate_csa", "compress_rates.compressed_sparse_attention"}, {"compress_rate_hca", "compress_rates.heavily_compressed_attention"}},
      .classes = {.plain_norm = "*UnweightedRMSNorm"},
      .trunk = {{tokens, "embed_tokens"}, {blocks, "layers"}, {final_norm, "norm"}, {rotary, "rotary_emb"}, {stream_merger, "hc_head"}},
      .block = {{attention, "self_attn"}, {mlp, "mlp"}, {before_attention, "input_layernorm"}, {before_mlp, "post_attention_layernorm"},
                {attention_streams, "attn_hc"}, {mlp_streams, "ffn_hc"}},
      .experts = {{{router, "gate"}, {experts, "experts"}, {shared, "shared_experts"}}, RouterKind::grouped_sigmoid},
      .biases = {.mlp = "mlp_bias"}, .has_sdpa = false, .has_flash = false, .adjust = adjust_deepseek_v4, .adjust_layer = adjust_deepseek_v4_layer});
}

void add_gemma4(std::vector<Family>& all) {
  Family gemma = variant_of(entry_of(all, "gemma3_text"), "gemma4_text", "Gemma4Text",
      R"(vocab_size: 262144, hidden_size: 2304, intermediate_size: 9216, num_hidden_layers: 30, num_attention_heads: 8,
         num_key_value_heads: 4, head_dim: 256, hidden_act: "gelu_pytorch_tanh", tie_word_embeddings: true, attention_bias: false,
         sliding_window: 512, layer_types: null, final_logit_softcapping: null, vocab_size_per_layer_input: 262144,
         hidden_size_per_layer_input: 256, attention_k_eq_v: false, num_kv_shared_layers: 0, use_double_wide_mlp: false,
         global_head_dim: 512, num_global_key_value_heads: null, per_layer_config: null, enable_moe_block: false,
         num_experts: null, num_experts_per_tok: null, moe_intermediate_size: null)");
  gemma.spellings.emplace_back("num_experts_per_tok", "top_k_experts");
  gemma.classes = {.root = "Gemma4ForCausalLM", .embedding = "*ScaledWordEmbedding", .rms_norm = "Gemma4RMSNorm", .plain_norm = "Gemma4RMSNorm", .router = "*Router"};
  gemma.path = Family().path;
  gemma.trunk.push_back({per_layer_embeddings, "embed_tokens_per_layer"});
  gemma.block[1].part = dense_mlp;
  gemma.block.insert(gemma.block.end(), {{per_layer_input, ""}, {added_experts, ""}, {after_dense_mlp, "post_feedforward_layernorm_1", "enable_moe_block"},
      {after_experts, "post_feedforward_layernorm_2", "enable_moe_block"}, {before_experts, "pre_feedforward_layernorm_2", "enable_moe_block"}});
  gemma.attention = {{query, "q_proj"}, {head_norm_q, "q_norm"}, {head_norm_k, "k_norm", "own_key"}, {plain_norm_v, "v_norm", "own_key"},
                     {key, "k_proj", "own_key"}, {value, "v_proj", "own_value"}, {output, "o_proj"}};
  gemma.experts = {.parts = {{normed_router, "router"}, {experts, "experts"}}, .normalize = kYes, .fp32_weights = true};
  gemma.adjust = adjust_gemma4;
  gemma.adjust_layer = adjust_gemma4_layer;
  all.push_back(gemma);

  gemma.shared_defaults = gemma.defaults;
  gemma.classes = {.root = "Gemma4UnifiedForCausalLM", .embedding = "*ScaledWordEmbedding", .rms_norm = "Gemma4UnifiedRMSNorm", .plain_norm = "Gemma4UnifiedRMSNorm"};
  gemma.fixed = {"hidden_size_per_layer_input", "enable_moe_block"};
  all.push_back(variant_of(gemma, "gemma4_unified_text", "Gemma4UnifiedText", "sliding_window: 1024, hidden_size_per_layer_input: 0"));
}

void add_recent_mixtures(std::vector<Family>& all) {
  all.push_back({.type = "minimax_m2", .prefix = "MiniMaxM2",
      .defaults = R"(vocab_size: 200064, hidden_size: 3072, intermediate_size: 1536, num_hidden_layers: 62, num_attention_heads: 48,
                     num_key_value_heads: 8, head_dim: 128, rope_theta: 5e6, partial_rotary_factor: 1, rotary_dim: null,
                     num_experts: 256, num_experts_per_tok: 8)",
      .idle_keys = " attn_type_list use_qk_norm qk_norm_type use_routing_bias shared_intermediate_size ",
      .attention = normed_attention(full_norm_q, full_norm_k),
      .experts = {.parts = {{router, "gate"}, {experts, "experts"}}, .normalize = kYes, .fp32_weights = true}});
  all.push_back({.type = "minimax_m3_vl_text", .prefix = "MiniMaxM3VL",
      .defaults = R"(vocab_size: 200064, hidden_size: 6144, intermediate_size: 3072, intermediate_size_mlp: 12288, num_hidden_layers: 60,
                     num_attention_heads: 64, num_key_value_heads: 4, head_dim: 128, rotary_dim: 64, rope_theta: 5e6, num_experts: 128,
                     num_experts_per_tok: 4, shared_expert_intermediate_size: 3072, layer_types: null, mlp_layer_types: null,
                     sparse_attention_freq: null, moe_layer_freq: null, index_n_heads: 4, index_head_dim: 128, index_block_size: 128,
                     index_topk_blocks: 16)",
      .spellings = {{"intermediate_size_mlp", "dense_intermediate_size"}, {"shared_expert_intermediate_size", "shared_intermediate_size"},
                    {"sparse_attention_freq", "sparse_attention_config.sparse_attention_freq"}, {"index_n_heads", "sparse_attention_config.sparse_num_index_heads"},
                    {"index_head_dim", "sparse_attention_config.sparse_index_dim"}, {"index_block_size", "sparse_attention_config.sparse_block_size"},
                    {"index_topk_blocks", "sparse_attention_config.sparse_topk_blocks"}},
      .idle_keys = " index_local_blocks partial_rotary_factor use_qk_norm qk_norm_type use_gemma_norm use_routing_bias n_shared_experts attention_output_gate ",
      .classes = {.mlp = "*DenseMLP"}, .path = {{"model", "*TextModel"}},
      .attention = {{query, "q_proj"}, {key, "k_proj"}, {value, "v_proj"}, {output, "o_proj"}, {head_norm_q, "q_norm"}, {head_norm_k, "k_norm"},
                    {block_indexer, "indexer", "indexed"}},
      .mlp = {{gate_up, "gate_up_proj"}, {down, "down_proj"}},
      .experts = {.parts = {{router, "gate"}, {experts, "experts"}, {shared, "shared_experts"}}, .normalize = kYes, .fp32_weights = true},
      .norm = NormKind::rms_fp32, .has_flash = false, .adjust = [](Family&, ModelConfig& config) { config.set("hidden_act", "clamped_silu"); },
      .adjust_layer = adjust_minimax_layer});
  all.push_back({.type = "mimo_v2_flash", .prefix = "MiMoV2Flash",
      .defaults = R"(vocab_size: 152576, intermediate_size: 16384, num_hidden_layers: 48, num_attention_heads: 64, num_key_value_heads: 4,
                     head_dim: 192, v_head_dim: 128, partial_rotary_factor: 0.334, rms_norm_eps: 1e-5, attention_bias: false,
                     sliding_window: 129, layer_types: null, mlp_layer_types: null, num_experts: 256, num_experts_per_tok: 8,
                     moe_intermediate_size: 2048, norm_topk_prob: true, n_group: 1, topk_group: 1)",
      .classes = {.moe = "*MoE", .router = "*TopkRouter"},
      .attention = {{sinks, "sinks", "sliding"}, {query, "q_proj"}, {key, "k_proj"}, {value, "v_proj"}, {output, "o_proj"}},
      .experts = {{{experts, "experts"}, {router, "gate"}}, RouterKind::grouped_sigmoid}, .biases = {.qkv = "attention_bias"}, .has_sdpa = false, .softmax_in_fp32 = false,
      .adjust = [](Family&, ModelConfig& config) { config.set("first_k_dense_replace", 1); }, .adjust_layer = adjust_mimo_layer});

  Family ernie{.type = "ernie4_5", .prefix = "Ernie4_5",
      .defaults = "hidden_size: 1024, intermediate_size: 3072, num_hidden_layers: 18, num_attention_heads: 16, num_key_value_heads: 2, head_dim: 128",
      .shared_defaults = "vocab_size: 103424, rms_norm_eps: 1e-5, rope_theta: 5e5, tie_word_embeddings: true, use_bias: false",
      .spellings = {{"num_experts", "moe_num_experts"}, {"num_experts_per_tok", "moe_k"}, {"n_shared_experts", "moe_num_shared_experts"},
                    {"first_k_dense_replace", "moe_layer_start_index"}, {"decoder_sparse_step", "moe_layer_interval"}},
      .biases = {.qkv = "use_bias", .output = "use_bias", .mlp = "use_bias"}};
  all.push_back(ernie);
  ernie.experts = {{{router, "gate"}, {score_bias, "moe_statics.e_score_correction_bias"}, {experts, "experts"}, {shared, "shared_experts"}},
                   RouterKind::softmax_top_k, kYes};
  ernie.experts.fp32_router = true;
  ernie.biases.head = "use_bias";
  ernie.adjust_layer = [](ModelConfig& config, Count layer) {
    if (const Count last = to_count(config.at("moe_layer_end_index")).value_or(-1); last >= 0 && layer > last) config.set("num_experts", 0);
  };
  all.push_back(variant_of(ernie, "ernie4_5_moe", "Ernie4_5_Moe",
      R"(hidden_size: 2560, intermediate_size: 12288, num_hidden_layers: 28, num_attention_heads: 20, num_key_value_heads: 4,
         num_experts: 64, num_experts_per_tok: 6, n_shared_experts: 2, moe_intermediate_size: 1536, first_k_dense_replace: 1,
         decoder_sparse_step: 1, moe_layer_end_index: -1)"));

  Family hunyuan{.type = "hunyuan_v1_dense", .prefix = "HunYuanDenseV1", .shared_defaults = "vocab_size: 290943, rms_norm_eps: 1e-5, attention_bias: false",
      .spellings = {{"num_experts_per_tok", "moe_topk"}}, .classes = {.moe = "*Moe", .router = "Linear"},
      .attention = {{query, "q_proj"}, {key, "k_proj"}, {value, "v_proj"}, {output, "o_proj"}, {head_norm_q, "query_layernorm"}, {head_norm_k, "key_layernorm"}},
      .biases = kAttentionBias};
  all.push_back(hunyuan);
  hunyuan.experts = {{{router, "gate.wg"}, {experts, "experts"}, {shared, "shared_mlp"}}, RouterKind::softmax_top_k, kYes};
  hunyuan.experts.fp32_router = true;
  hunyuan.adjust = [](Family&, ModelConfig& config) { config.set("n_shared_experts", 1); };
  hunyuan.adjust_layer = adjust_hunyuan_layer;
  all.push_back(variant_of(hunyuan, "hunyuan_v1_moe", "HunYuanMoEV1", "num_experts: 1, num_experts_per_tok: 1"));
}

void add_recent_dense(std::vector<Family>& all) {
  all.push_back(variant_of(entry_of(all, "mistral"), "ministral", "Ministral", entry_of(all, "mistral").defaults));
  all.push_back({.type = "ministral3", .prefix = "Ministral3",
      .defaults = R"(vocab_size: 131072, intermediate_size: 14336, num_hidden_layers: 34, num_key_value_heads: 8, head_dim: 128,
                     rms_norm_eps: 1e-5, rope_theta: 1e6, sliding_window: null)"});
  all.push_back({.type = "apertus", .prefix = "Apertus",
      .defaults = R"(vocab_size: 131072, intermediate_size: 14336, hidden_act: "xielu", rms_norm_eps: 1e-5, rope_theta: 1.2e7, attention_bias: false)",
      .block = {{attention, "self_attn"}, {mlp, "mlp"}, {before_attention, "attention_layernorm"}, {before_mlp, "feedforward_layernorm"}},
      .attention = normed_attention(head_norm_q, head_norm_k), .mlp = {{up, "up_proj"}, {down, "down_proj"}, {activation, "act_fn"}},
      .biases = kAttentionBias});

  Family cohere = variant_of(entry_of(all, "cohere"), "cohere2", "Cohere2",
      R"(vocab_size: 256000, hidden_size: 8192, intermediate_size: 22528, num_hidden_layers: 40, num_attention_heads: 64,
         rms_norm_eps: 1e-5, attention_bias: false, tie_word_embeddings: true, sliding_window: 4096, sliding_window_pattern: 4,
         layer_types: null)");
  cohere.adjust_layer = [](ModelConfig& config, Count layer) { config.set("partial_rotary_factor", layer_slides(config, layer) ? 1 : 0); };
  all.push_back(cohere);

  all.push_back({.type = "gptj", .prefix = "GPTJ",
      .defaults = R"(vocab_size: 50400, intermediate_size: null, num_hidden_layers: 28, num_attention_heads: 16, rotary_dim: 64,
                     hidden_act: "gelu_new", rms_norm_eps: 1e-5, resid_pdrop: 0, embd_pdrop: 0)",
      .spellings = entry_of(all, "gpt2").spellings, .classes = {.block = "*Block"}, .path = {{"transformer", "*Model"}},
      .trunk = {{tokens, "wte"}, {blocks, "h"}, {final_norm, "ln_f"}, {rotary, "rotary_emb"}},
      .block = {{before_attention, "ln_1"}, {attention, "attn"}, {mlp, "mlp"}},
      .attention = {{key, "k_proj"}, {value, "v_proj"}, {query, "q_proj"}, {output, "out_proj"}},
      .mlp = {{up, "fc_in"}, {down, "fc_out"}, {activation, "act"}}, .biases = {.mlp = kYes, .norm = kYes, .head = kYes},
      .norm = NormKind::layer, .parallel = kYes});
}
// clang-format on

}  // namespace

void add_recent_families(std::vector<Family>& all) {
  for (const auto add : {add_latent_attention, add_gemma4, add_recent_mixtures, add_recent_dense}) add(all);
}

}  // namespace rankcast::family_table
