// Families with recurrent mixers. The defaults are those of the config classes of transformers 5.27, and the functions
// mirror their __post_init__.
#include <algorithm>
#include <array>
#include <string>

#include <fmt/core.h>

#include "base/quantity.hpp"
#include "model/families/family_table.hpp"

namespace rankcast::family_table {
namespace {

/// For a config without `layer_types`.
void attend_if(ModelConfig& config, bool attends) {
  config.set("layer_type", attends ? "full_attention" : "linear_attention");
}

void adjust_kimi_layer(ModelConfig& config, Count layer) {
  const Value& attending = config.at("full_attn_layers");  // counted from 1
  attend_if(config, attending.is_list() ? lists_layer(attending, layer + 1) : layer > 0 && layer % 4 == 0);
}

void adjust_jamba_layer(ModelConfig& config, Count layer) {
  const auto is_due = [&](const char* period, const char* offset) {
    return layer % config.size(period) == config.size_or(offset, 0);
  };
  attend_if(config, is_due("attn_layer_period", "attn_layer_offset"));
  if (!is_due("expert_layer_period", "expert_layer_offset") || config.size_or("num_experts", 1) == 1)
    config.set("num_experts", 0);
}

void adjust_nemotron(Family&, ModelConfig& config) {
  constexpr std::string_view kLetters = "ME*-";
  constexpr std::array kTypes{"linear_attention", "moe", "full_attention", "mlp"};
  if (config.at("layer_types").items().empty()) {
    Value types = Value::list();
    const Value& pattern = config.at("hybrid_override_pattern");
    for (const char letter : pattern.is_text() ? pattern.as_text() : shown(pattern)) {
      const std::size_t index = kLetters.find(letter);
      if (index == std::string_view::npos)
        config.refuse("hybrid_override_pattern", "has a letter that names no layer", "Use M, E, * and -");
      types.push_back(kTypes.at(index));
    }
    if (types.items().empty() || std::ssize(types.items()) > kMaxLayers)
      config.refuse("hybrid_override_pattern", "is empty or too long", fmt::format("Give 1 to {} layers", kMaxLayers));
    config.set("layer_types", types);
  }
  config.set("num_hidden_layers", config.at("layer_types").items().size());
  config.set("mamba_d_ssm", config.size("mamba_n_heads", kMaxHeads) * config.size("mamba_d_head"));
}

/// modeling_lfm2.py, Lfm2MLP.
void adjust_lfm2(Family&, ModelConfig& config) {
  if (!config.holds("block_auto_adjust_ff_dim")) return;
  Count width = 2 * config.size("intermediate_size") / 3;
  if (!config.at("block_ffn_dim_multiplier").is_null()) {
    width = static_cast<Count>(config.real_or("block_ffn_dim_multiplier", 1, 64) * static_cast<double>(width));
    width = round_up(width, config.size("block_multiple_of"));
  }
  config.set("intermediate_size", width);
}

void adjust_olmo_hybrid(Family&, ModelConfig& config) {
  for (const char* heads : {"linear_num_key_heads", "linear_num_value_heads"})
    config.set(heads, config.size_or(heads, config.size("num_attention_heads")));
  const Count usual = 3 * config.size("hidden_size") / (4 * config.size("linear_num_key_heads"));
  config.set("linear_key_head_dim", config.size_or("linear_key_head_dim", usual));
  config.set("linear_value_head_dim", config.size_or("linear_value_head_dim", 2 * config.size("linear_key_head_dim")));
}

/// Its attention layers norm their results, and the others their inputs.
void adjust_olmo_hybrid_layer(ModelConfig& config, Count layer) {
  attend_if(config, layer % 4 == 3 || (layer < 3 && layer + 1 == config.size("num_hidden_layers")));
  const bool attends = layer_type(config, layer) == "full_attention";
  config.set("attends", attends);
  config.set("scans", !attends);
}

// clang-format off
void add_delta_nets(std::vector<Family>& all) {
  Family qwen{.type = "qwen3_5_text", .prefix = "Qwen3_5",
      .defaults = R"(vocab_size: 248320, intermediate_size: 12288, num_attention_heads: 16, num_key_value_heads: 4)",
      .shared_defaults = R"(head_dim: 256, attention_bias: false, partial_rotary_factor: 0.25, layer_types: null,
                            full_attention_interval: 4, linear_conv_kernel_dim: 4, linear_key_head_dim: 128,
                            linear_value_head_dim: 128, linear_num_key_heads: 16, linear_num_value_heads: 32)",
      .idle_keys = " attn_output_gate mlp_only_layers ",
      .classes = {.mixer = "*GatedDeltaNet"}, .path = {{"model", "*TextModel"}},
      .block = {{mixer, "linear_attn"}, {attention, "self_attn"}, {mlp, "mlp"}, {before_attention, "input_layernorm"}, {before_mlp, "post_attention_layernorm"}},
      .attention = normed_attention(head_norm_q, head_norm_k), .mixer = MixerKind::delta_net, .biases = kAttentionBias,
      .norm = NormKind::rms_fp32,
      .adjust_layer = [](ModelConfig& config, Count layer) { attend_if(config, (layer + 1) % config.size("full_attention_interval") == 0); }};
  qwen.attention.front().part = gated_query;
  all.push_back(qwen);

  qwen.experts = {.parts = entry_of(all, "qwen2_moe").experts.parts, .normalize = kYes};
  all.push_back(variant_of(qwen, "qwen3_5_moe_text", "Qwen3_5Moe",
      R"(vocab_size: 248320, hidden_size: 2048, num_hidden_layers: 40, num_attention_heads: 16, num_key_value_heads: 2,
         num_experts: 256, num_experts_per_tok: 8, moe_intermediate_size: 512, shared_expert_intermediate_size: 512)"));

  qwen.path = Family().path;
  qwen.mixer = MixerKind::packed_delta_net;
  qwen.experts.normalize = "norm_topk_prob";
  all.push_back(variant_of(qwen, "qwen3_next", "Qwen3Next",
      R"(vocab_size: 151936, hidden_size: 2048, intermediate_size: 5632, num_hidden_layers: 48, num_attention_heads: 16,
         num_key_value_heads: 2, num_experts: 512, num_experts_per_tok: 10, moe_intermediate_size: 512,
         shared_expert_intermediate_size: 512, norm_topk_prob: true, decoder_sparse_step: 1, mlp_only_layers: null)"));

  Family kimi = variant_of(entry_of(all, "deepseek_v3"), "kimi_linear", "KimiLinear",
      R"(vocab_size: 163840, hidden_size: 2304, intermediate_size: 9216, num_hidden_layers: 27, rms_norm_eps: 1e-5,
         attention_bias: false, q_lora_rank: null, kv_lora_rank: 512, qk_nope_head_dim: 128, qk_rope_head_dim: 64,
         v_head_dim: 128, num_experts: 256, n_shared_experts: 1, num_experts_per_tok: 8, moe_intermediate_size: 1024,
         first_k_dense_replace: 1, mlp_layer_types: null, norm_topk_prob: true, n_group: 1, topk_group: 1, layer_types: null,
         full_attn_layers: null, linear_head_dim: 128, linear_num_heads: 32, linear_conv_kernel_dim: 4)");
  kimi.spellings = {{"max_position_embeddings", "model_max_length"}, {"norm_topk_prob", "moe_renormalize"}, {"n_group", "num_expert_group"},
                    {"num_experts_per_tok", "num_experts_per_token"}, {"n_shared_experts", "num_shared_experts"},
                    {"full_attn_layers", "linear_attn_config.full_attn_layers"}, {"linear_head_dim", "linear_attn_config.head_dim"},
                    {"linear_num_heads", "linear_attn_config.num_heads"}, {"linear_conv_kernel_dim", "linear_attn_config.short_conv_kernel_size"}};
  kimi.classes.mixer = "*DeltaAttention";
  kimi.trunk.pop_back();  // no rotary positions
  kimi.block.insert(kimi.block.begin(), {mixer, "self_attn"});
  kimi.mixer = MixerKind::kimi_delta;
  kimi.adjust_layer = adjust_kimi_layer;
  all.push_back(kimi);
}

void add_later_delta_nets(std::vector<Family>& all) {
  Family qwen = entry_of(all, "qwen3_5_text");
  qwen.shared_defaults = R"(vocab_size: 248320, hidden_size: 2048, num_hidden_layers: 40, num_attention_heads: 16, num_key_value_heads: 2,
                            head_dim: 256, attention_bias: false, partial_rotary_factor: 0.25, layer_types: null, full_attention_interval: 4,
                            linear_conv_kernel_dim: 4, linear_key_head_dim: 128, linear_value_head_dim: 128, linear_num_key_heads: 16,
                            linear_num_value_heads: 32, output_gate_type: null, hc_mult: 4, hc_lowrank: 320, index_n_heads: 4,
                            indexer_kv_heads: 1, index_head_dim: 256, index_topk: 2048, indexer_compress_ratio: 4)";
  qwen.spellings = {{"hc_mult", "hc_count"}, {"index_n_heads", "indexer_n_heads"}, {"index_head_dim", "indexer_head_dim"}, {"index_topk", "indexer_budget"}};
  qwen.idle_keys = " seed split_ngram_parts ";
  qwen.path = Family().path;
  qwen.trunk = {{tokens, "embed_tokens"}, {blocks, "layers"}, {rotary, "rotary_emb"}, {stream_merger, "hyper_connection_mixer"}};
  qwen.block = {{mixer, "linear_attn"}, {attention, "self_attn"}, {mlp, "mlp"}, {ngram_embedding, "ple"},
                {attention_streams, "attn_hyper_connection"}, {mlp_streams, "mlp_hyper_connection"}};
  qwen.attention.push_back({pooled_indexer, "indexer"});
  qwen.has_flash = false;
  qwen.classes.root = "Qwen4ForCausalLM";
  all.push_back(variant_of(qwen, "qwen4_text", "Qwen4Text", "intermediate_size: 12288, index_n_heads: 16"));
  qwen.experts = entry_of(all, "qwen2_moe").experts;
  qwen.classes.root = "Qwen4MoeForCausalLM";
  all.push_back(variant_of(qwen, "qwen4_moe_text", "Qwen4MoeText",
      R"(num_experts: 512, num_experts_per_tok: 10, moe_intermediate_size: 512, shared_expert_intermediate_size: 512, norm_topk_prob: true,
         ple_layer_ids: null, ple_embed_dim: null, ple_conv_kernel_size: 4, ngram_size: 3, heads_per_ngram: 8,
         ngram_vocab_size_base: 20000000, make_ngram_vocab_size_divisible_by: 128)"));
  qwen.classes.root = "Qwen4ExpForCausalLM";
  all.push_back(variant_of(qwen, "qwen4_exp_text", "Qwen4ExpText", all.back().defaults));

  Family olmo = variant_of(entry_of(all, "olmo2"), "olmo_hybrid", "OlmoHybrid",
      R"(vocab_size: 100352, hidden_size: 3840, num_attention_heads: 30, attention_bias: false, layer_types: null, linear_conv_kernel_dim: 4,
         linear_num_key_heads: null, linear_num_value_heads: null, linear_key_head_dim: null, linear_value_head_dim: null)");
  olmo.idle_keys = " linear_a_log_min linear_a_log_max linear_dt_min linear_dt_max linear_allow_neg_eigval ";
  olmo.classes.mixer = "*GatedDeltaNet";
  olmo.block = {{attention, "self_attn"}, {mlp, "mlp"}, {before_attention, "input_layernorm", "scans"}, {before_mlp, "post_attention_layernorm", "scans"},
                {mixer, "linear_attn"}, {after_attention, "post_attention_layernorm", "attends"}, {after_mlp, "post_feedforward_layernorm", "attends"}};
  olmo.mixer = MixerKind::split_delta_net;
  olmo.adjust = adjust_olmo_hybrid;
  olmo.adjust_layer = adjust_olmo_hybrid_layer;
  all.push_back(olmo);
}

void add_first_mambas(std::vector<Family>& all) {
  Family mamba{.type = "mamba", .prefix = "Mamba",
      .defaults = R"(vocab_size: 50280, hidden_size: 768, tie_word_embeddings: true, mamba_d_state: 16, mamba_dt_rank: "auto")",
      .shared_defaults = R"(rms_norm_eps: 1e-5, mamba_expand: 2, mamba_d_conv: 4, mamba_proj_bias: false, mamba_conv_bias: true,
                            residual_in_fp32: true)",
      .spellings = {{"mamba_d_state", "state_size"}, {"mamba_dt_rank", "time_step_rank"}, {"mamba_expand", "expand"}, {"mamba_d_conv", "conv_kernel"},
                    {"mamba_proj_bias", "use_bias"}, {"mamba_conv_bias", "use_conv_bias"}, {"mamba_n_heads", "num_heads"},
                    {"mamba_d_head", "head_dim"}, {"mamba_n_groups", "n_groups"}, {"mamba_chunk_size", "chunk_size"}},
      .classes = {.block = "*Block"}, .path = {{"backbone", "*Model"}},
      .trunk = {{tokens, "embeddings"}, {blocks, "layers"}, {final_norm, "norm_f"}},
      .block = {{before_attention, "norm"}, {mixer, "mixer"}}, .mixer = MixerKind::mamba,
      .adjust = [](Family&, ModelConfig& config) { attend_if(config, false); }};
  all.push_back(mamba);
  mamba.mixer = MixerKind::plain_normed_mamba;
  all.push_back(variant_of(mamba, "falcon_mamba", "FalconMamba", mamba.defaults));
  mamba.mixer = MixerKind::mamba2;
  all.push_back(variant_of(mamba, "mamba2", "Mamba2",
      "vocab_size: 32768, num_hidden_layers: 64, mamba_d_state: 128, mamba_n_heads: 128, mamba_d_head: 64, mamba_n_groups: 8, mamba_chunk_size: 256"));

  all.push_back({.type = "jamba", .prefix = "Jamba",
      .defaults = R"(vocab_size: 65536, intermediate_size: 14336, num_key_value_heads: 8, num_experts: 16, num_experts_per_tok: 2,
                     expert_layer_period: 2, expert_layer_offset: 1, attn_layer_period: 8, attn_layer_offset: 4,
                     mamba_d_state: 16, mamba_d_conv: 4, mamba_expand: 2, mamba_dt_rank: "auto", mamba_conv_bias: true,
                     mamba_proj_bias: false)",
      .classes = {.mixer = "*MambaMixer"}, .trunk = {{tokens, "embed_tokens"}, {blocks, "layers"}, {final_norm, "final_layernorm"}},
      .block = {{mixer, "mamba"}, {attention, "self_attn"}, {mlp, "feed_forward"}, {before_attention, "input_layernorm"}, {before_mlp, "pre_ff_layernorm"}},
      .mixer = MixerKind::normed_mamba, .experts = {.parts = {{router, "router"}, {experts, "experts"}}, .normalize = kNo},
      .adjust_layer = adjust_jamba_layer});
}

void add_second_mambas(std::vector<Family>& all) {
  constexpr std::string_view kMixerKeys =
      R"(attention_bias: false, mamba_n_heads: 128, mamba_d_head: "auto", mamba_n_groups: 1, mamba_d_state: 256, mamba_d_conv: 4,
         mamba_expand: 2, mamba_chunk_size: 256, mamba_conv_bias: true, mamba_proj_bias: false)";
  Family bamba{.type = "bamba", .prefix = "Bamba",
      .defaults = R"(vocab_size: 128000, intermediate_size: 14336, num_key_value_heads: 8, rms_norm_eps: 1e-5, mlp_bias: false,
                     partial_rotary_factor: 0.5, attn_layer_indices: null)",
      .shared_defaults = kMixerKeys,
      .trunk = {{tokens, "embed_tokens"}, {blocks, "layers"}, {final_norm, "final_layernorm"}, {rotary, "rotary_emb"}},
      .block = {{mlp, "feed_forward"}, {before_attention, "input_layernorm"}, {before_mlp, "pre_ff_layernorm"}, {mixer, "mamba"}, {attention, "self_attn"}},
      .mixer = MixerKind::mamba2, .biases = kLlamaBiases,
      .adjust_layer = [](ModelConfig& config, Count layer) { attend_if(config, lists_layer(config.at("attn_layer_indices"), layer)); }};
  all.push_back(bamba);

  bamba.block = {{mlp, "feed_forward"}, {mixer, "mamba"}, {attention, "self_attn"}, {before_attention, "input_layernorm"}, {before_mlp, "pre_ff_layernorm"}};
  bamba.adjust = [](Family&, ModelConfig& config) { config.set("layer_type", "hybrid"); };
  bamba.adjust_layer = nullptr;
  all.push_back(variant_of(bamba, "falcon_h1", "FalconH1",
      R"(vocab_size: 128000, intermediate_size: 14336, num_key_value_heads: 8, rms_norm_eps: 1e-5, mlp_bias: false,
         mamba_d_ssm: 1024, mamba_rms_norm: false, projectors_bias: false)"));

  all.push_back({.type = "granitemoehybrid", .prefix = "GraniteMoeHybrid",
      .defaults = "num_experts: 8, num_experts_per_tok: 2, intermediate_size_mlp: 1024, position_embedding_type: null, layer_types: null",
      .shared_defaults = kMixerKeys,
      .spellings = {{"intermediate_size_mlp", "shared_intermediate_size"}, {"layer_types", "layers_block_type"}},
      .classes = {.mixer = "*MambaLayer", .moe = "*MoE"},
      .block = {{before_attention, "input_layernorm"}, {before_mlp, "post_attention_layernorm"}, {added_experts, "block_sparse_moe"},
                {dense_mlp, "shared_mlp"}, {mixer, "mamba"}, {attention, "self_attn"}},
      .mlp = {{activation, "activation"}, {gate_up, "input_linear"}, {down, "output_linear"}}, .mixer = MixerKind::mamba2,
      .experts = entry_of(all, "granitemoe").experts, .biases = kAttentionBias,
      .adjust = [](Family& family, ModelConfig& config) {
        attend_if(config, false);
        if (config.at("position_embedding_type") != "rope") family.trunk.pop_back();
      }});

  all.push_back({.type = "nemotron_h", .prefix = "NemotronH",
      .defaults = R"(vocab_size: 131072, intermediate_size: 21504, num_key_value_heads: 8, head_dim: 128, hidden_act: "relu2",
                     rms_norm_eps: 1e-5, mlp_bias: false, layer_types: null, hybrid_override_pattern: "ME*-",
                     mamba_d_state: 128, mamba_n_heads: 128, mamba_d_head: 64, mamba_n_groups: 8, mamba_d_conv: 4,
                     mamba_chunk_size: 128, mamba_conv_bias: true, mamba_proj_bias: false, num_experts: 8,
                     num_experts_per_tok: 2, moe_intermediate_size: 7688, shared_expert_intermediate_size: 7688,
                     moe_latent_size: null, norm_topk_prob: true, n_group: 1, topk_group: 1)",
      .spellings = {{"hidden_act", "mlp_hidden_act"}, {"layer_types", "layers_block_type"}, {"mamba_d_state", "ssm_state_size"},
                    {"mamba_n_heads", "mamba_num_heads"}, {"mamba_d_head", "mamba_head_dim"}, {"mamba_n_groups", "mamba_n_groups"},
                    {"mamba_n_groups", "n_groups"}, {"mamba_d_conv", "mamba_d_conv"}, {"mamba_d_conv", "conv_kernel"},
                    {"mamba_chunk_size", "chunk_size"}, {"mamba_conv_bias", "use_conv_bias"}, {"mamba_proj_bias", "use_bias"},
                    {"shared_expert_intermediate_size", "moe_shared_expert_intermediate_size"}},
      .idle_keys = " expand attention_head_dim attention_bias mamba_hidden_act n_shared_experts partial_rotary_factor residual_in_fp32"
                   " time_step_rank moe_shared_expert_overlap ",
      .classes = {.block = "*Block", .mixer = "*Mamba2Mixer", .moe = "*MoE", .router = "*TopkRouter"},
      .trunk = {{tokens, "embeddings"}, {blocks, "layers"}, {final_norm, "norm_f"}},
      .block = {{before_attention, "norm"}, {mixer, "mixer"}, {attention, "mixer"}, {sole_mlp, "mixer"}},
      .mlp = {{up, "up_proj"}, {down, "down_proj"}, {activation, "act_fn"}}, .mixer = MixerKind::mamba2,
      .experts = {{{ungated_experts, "experts"}, {router, "gate"}, {shared, "shared_experts"}, {latent_down, "fc1_latent_proj"}, {latent_up, "fc2_latent_proj"}},
                  RouterKind::grouped_sigmoid},
      .biases = {.mlp = "mlp_bias"}, .adjust = adjust_nemotron});
}

void add_short_convolutions(std::vector<Family>& all) {
  Family lfm{.type = "lfm2", .prefix = "Lfm2",
      .defaults = R"(hidden_size: 2560, intermediate_size: 12288, block_multiple_of: 256, block_ffn_dim_multiplier: 1,
                     block_auto_adjust_ff_dim: true, full_attn_idxs: null)",
      .shared_defaults = R"(vocab_size: 65536, num_key_value_heads: 8, rms_norm_eps: 1e-5, rope_theta: 1e6, tie_word_embeddings: true,
                            conv_bias: false, conv_L_cache: 3, layer_types: null)",
      .spellings = {{"rms_norm_eps", "norm_eps"}, {"tie_word_embeddings", "tie_embedding"}, {"intermediate_size", "block_ff_dim"},
                    {"first_k_dense_replace", "num_dense_layers"}},
      .classes = {.mixer = "*ShortConv"},
      .trunk = {{tokens, "embed_tokens"}, {blocks, "layers"}, {rotary, "rotary_emb"}, {final_norm, "embedding_norm"}},
      .block = {{mixer, "conv"}, {attention, "self_attn"}, {mlp, "feed_forward"}, {before_attention, "operator_norm"}, {before_mlp, "ffn_norm"}},
      .attention = {{query, "q_proj"}, {key, "k_proj"}, {value, "v_proj"}, {output, "out_proj"}, {head_norm_q, "q_layernorm"}, {head_norm_k, "k_layernorm"}},
      .mlp = {{gate, "w1"}, {up, "w3"}, {down, "w2"}}, .mixer = MixerKind::short_convolution, .adjust = adjust_lfm2,
      .adjust_layer = [](ModelConfig& config, Count layer) {
        attend_if(config, !config.at("full_attn_idxs").is_list() || lists_layer(config.at("full_attn_idxs"), layer));
      }};
  all.push_back(lfm);

  lfm.experts = {{{experts, "experts"}, {router, "gate"}}};
  all.push_back(variant_of(lfm, "lfm2_moe", "Lfm2Moe",
      R"(hidden_size: 2048, intermediate_size: 7168, moe_intermediate_size: 1792, num_experts: 32, num_experts_per_tok: 4,
         first_k_dense_replace: 2, norm_topk_prob: true)"));
}
// clang-format on

}  // namespace

void add_hybrids(std::vector<Family>& all) {
  for (const auto add :
       {add_delta_nets, add_later_delta_nets, add_first_mambas, add_second_mambas, add_short_convolutions})
    add(all);
}

}  // namespace rankcast::family_table
