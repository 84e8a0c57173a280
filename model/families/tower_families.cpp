// The blocks of vision towers, as families. The defaults are those of the config classes of transformers 5.27.
#include <algorithm>

#include "model/families/family_table.hpp"

namespace rankcast::family_table {
namespace {

void adjust_internvl(Family& family, ModelConfig& config) {
  if (config.at("norm_type") == "layer_norm") {
    family.norm = NormKind::layer;
    family.biases.norm = kYes;
  }
  for (const char* sides : {"image_size", "patch_size"}) {  // which are equal in all published models
    if (!config.at(sides).items().empty()) config.set(sides, Value(config.at(sides).items().front()));
  }
}

// clang-format off
void add_qwen_towers(std::vector<Family>& all) {
  Family qwen{.type = "qwen3_vl_vision", .prefix = "Qwen3VLVision",
      .defaults = R"(num_hidden_layers: 27, hidden_size: 1152, intermediate_size: 4304, num_attention_heads: 16,
                     hidden_act: "gelu_pytorch_tanh", in_channels: 3, patch_size: 16, temporal_patch_size: 2,
                     spatial_merge_size: 2, num_position_embeddings: 2304, deepstack_visual_indexes: [8, 16, 24])",
      .spellings = {{"num_hidden_layers", "depth"}, {"num_attention_heads", "num_heads"}}, .classes = {.block = "*Block"},
      .block = {{before_attention, "norm1"}, {before_mlp, "norm2"}, {attention, "attn"}, {mlp, "mlp"}},
      .attention = {{qkv, "qkv"}, {output, "proj"}}, .mlp = {{up, "linear_fc1"}, {down, "linear_fc2"}, {activation, "act_fn"}},
      .biases = kAllBiases, .norm = NormKind::layer};
  all.push_back(qwen);
  all.push_back(variant_of(qwen, "qwen3_5_vision", "Qwen3_5Vision", qwen.defaults.substr(0, qwen.defaults.find(", deepstack"))));

  all.push_back(variant_of(qwen, "qwen4_vision", "Qwen4Vision", all.back().defaults));

  Family qwen2 = variant_of(qwen, "qwen2_vl_vision", "Qwen2VLVision",
      R"(hidden_size: 1280, mlp_ratio: 4, num_attention_heads: 16, hidden_act: "quick_gelu", in_channels: 3, patch_size: 14,
         temporal_patch_size: 2, spatial_merge_size: 2, embed_dim: 1280)");
  qwen2.mlp = {{up, "fc1"}, {activation, "act"}, {down, "fc2"}};
  qwen2.adjust = [](Family&, ModelConfig& config) {
    const Count width = config.size("embed_dim");  // its hidden_size is the decoder's
    config.set("hidden_size", width);
    config.set("intermediate_size", static_cast<Count>(config.real_or("mlp_ratio", 4, 64) * static_cast<double>(width)));
  };
  all.push_back(qwen2);

  qwen.mlp = Family().mlp;
  qwen.biases.norm = kNo;
  qwen.norm = NormKind::rms;
  qwen.adjust_layer = [](ModelConfig& config, Count layer) {
    if (lists_layer(config.at("fullatt_block_indexes"), layer)) return;
    const Count side = ceil_div(config.size("window_size"), config.size("patch_size"));
    config.set("layer_type", "chunked_attention");
    config.set("sliding_window", side * side);
  };
  all.push_back(variant_of(qwen, "qwen2_5_vl_vision", "Qwen2_5_VLVision",
      R"(hidden_size: 3584, intermediate_size: 3420, num_attention_heads: 16, in_channels: 3, patch_size: 14,
         temporal_patch_size: 2, spatial_merge_size: 2, window_size: 112, fullatt_block_indexes: [7, 15, 23, 31])"));

  qwen.spellings.emplace_back("intermediate_size_mlp", "out_hidden_size");
  qwen.biases = {.qkv = "attention_bias"};
  qwen.adjust_layer = nullptr;
  all.push_back(variant_of(qwen, "glm4v_vision", "Glm4vVision",
      R"(num_hidden_layers: 24, hidden_size: 1536, intermediate_size_mlp: 4096, intermediate_size: 13696, num_attention_heads: 12,
         attention_bias: false, in_channels: 3, image_size: 336, patch_size: 14, temporal_patch_size: 2, spatial_merge_size: 2)"));
}

void add_clip_likes(std::vector<Family>& all) {
  Family clip{.type = "clip_vision_model", .prefix = "CLIP",
      .defaults = R"(hidden_size: 768, intermediate_size: 3072, num_hidden_layers: 12, num_attention_heads: 12,
                     hidden_act: "quick_gelu", in_channels: 3, image_size: 224, patch_size: 32)",
      .spellings = {{"in_channels", "num_channels"}}, .classes = {.block = "*EncoderLayer"}, .trunk = {},
      .block = {{attention, "self_attn"}, {before_attention, "layer_norm1"}, {mlp, "mlp"}, {before_mlp, "layer_norm2"}},
      .attention = {{key, "k_proj"}, {value, "v_proj"}, {query, "q_proj"}, {output, "out_proj"}},
      .mlp = {{activation, "activation_fn"}, {up, "fc1"}, {down, "fc2"}}, .biases = kAllBiases, .norm = NormKind::layer};
  all.push_back(clip);
  all.push_back(variant_of(clip, "idefics3_vision", "Idefics3",
      R"(hidden_size: 1152, intermediate_size: 3072, num_hidden_layers: 12, num_attention_heads: 16,
         hidden_act: "gelu_pytorch_tanh", in_channels: 3, image_size: 224, patch_size: 32)"));
  all.push_back(variant_of(clip, "minimax_m3_vl_vision", "MiniMaxM3VLVision",
      R"(hidden_size: 1280, intermediate_size: 5120, num_attention_heads: 16, hidden_act: "gelu", in_channels: 3, patch_size: 14,
         temporal_patch_size: 2, spatial_merge_size: 2)"));
  all.back().trunk = Family().trunk;  // for its rotary positions

  clip.block = {{before_attention, "layer_norm1"}, {attention, "self_attn"}, {before_mlp, "layer_norm2"}, {mlp, "mlp"}};
  all.push_back(variant_of(clip, "siglip_vision_model", "Siglip",
      R"(hidden_size: 768, intermediate_size: 3072, num_hidden_layers: 12, num_attention_heads: 12,
         hidden_act: "gelu_pytorch_tanh", in_channels: 3, image_size: 224, patch_size: 16, vision_use_head: true)"));
  all.push_back(variant_of(clip, "siglip2_vision_model", "Siglip2", "num_patches: 256"));
  all.back().shared_defaults = entry_of(all, "siglip_vision_model").defaults;

  all.push_back({.type = "internvl_vision", .prefix = "InternVLVision",
      .defaults = R"(hidden_size: 1024, intermediate_size: 4096, num_hidden_layers: 24, num_attention_heads: 16, hidden_act: "gelu",
                     in_channels: 3, image_size: 448, patch_size: 14, attention_bias: false, use_qk_norm: false, norm_type: "layer_norm",
                     use_mask_token: false, use_absolute_position_embeddings: true, use_mean_pooling: true)",
      .spellings = clip.spellings, .classes = {.block = "*Layer"}, .trunk = {},
      .block = {{attention_scale, "lambda_1"}, {mlp_scale, "lambda_2"}, {attention, "attention"}, {mlp, "mlp"},
                {before_attention, "layernorm_before"}, {before_mlp, "layernorm_after"}},
      .attention = {{query, "q_proj"}, {key, "k_proj"}, {value, "v_proj"}, {output, "projection_layer"},
                    {full_norm_q, "q_norm", "use_qk_norm"}, {full_norm_k, "k_norm", "use_qk_norm"}},
      .mlp = clip.mlp, .biases = {.qkv = "attention_bias", .output = kYes, .mlp = kYes}, .adjust = adjust_internvl});

  all.push_back({.type = "llama4_vision_model", .prefix = "Llama4Vision",
      .defaults = R"(hidden_size: 768, intermediate_size: 5632, num_hidden_layers: 34, num_attention_heads: 16,
                     hidden_act: "gelu", in_channels: 3, image_size: 448, patch_size: 14, pixel_shuffle_ratio: 0.5,
                     projector_input_dim: 4096, projector_output_dim: 4096, vision_output_dim: 7680)",
      .spellings = clip.spellings, .classes = clip.classes, .mlp = clip.mlp, .biases = kAllBiases, .norm = NormKind::layer});
}

void add_other_towers(std::vector<Family>& all) {
  all.push_back({.type = "pixtral", .prefix = "Pixtral",
      .defaults = R"(hidden_size: 1024, intermediate_size: 4096, num_hidden_layers: 24, num_attention_heads: 16,
                     hidden_act: "gelu", in_channels: 3, patch_size: 16)",
      .spellings = {{"in_channels", "num_channels"}}, .classes = {.block = "*AttentionLayer"},
      .block = {{before_attention, "attention_norm"}, {mlp, "feed_forward"}, {attention, "attention"}, {before_mlp, "ffn_norm"}},
      .attention = {{key, "k_proj"}, {value, "v_proj"}, {query, "q_proj"}, {output, "o_proj"}}});
  all.push_back({.type = "kimi_k25_vision", .prefix = "Kimi_K25Vision",
      .defaults = R"(hidden_size: 1152, intermediate_size: 4304, num_hidden_layers: 27, num_attention_heads: 16,
                     hidden_act: "gelu_pytorch_tanh", patch_size: 14, pos_emb_height: 64, pos_emb_width: 64,
                     merge_kernel_size: [2, 2])",
      .classes = {.block = "*EncoderLayer"},
      .block = {{before_attention, "norm1"}, {before_mlp, "norm2"}, {attention, "attn"}, {mlp, "mlp"}},
      .attention = {{output, "proj"}, {query, "q_proj"}, {key, "k_proj"}, {value, "v_proj"}},
      .mlp = {{up, "fc1"}, {activation, "act"}, {down, "fc2"}}, .biases = kAllBiases, .norm = NormKind::layer});
  all.push_back({.type = "gemma4_vision", .prefix = "Gemma4Vision",
      .defaults = R"(hidden_size: 768, intermediate_size: 3072, num_hidden_layers: 16, num_attention_heads: 12,
                     num_key_value_heads: 12, head_dim: 64, hidden_act: "gelu_pytorch_tanh", patch_size: 16,
                     pooling_kernel_size: 3, position_embedding_size: 10240)",
      .spellings = {{"hidden_act", "hidden_activation"}}, .classes = {.block = "*EncoderLayer"}, .block = sandwich_block(),
      .attention = {{query, "q_proj.linear"}, {key, "k_proj.linear"}, {value, "v_proj.linear"}, {output, "o_proj.linear"},
                    {head_norm_q, "q_norm"}, {head_norm_k, "k_norm"}, {plain_norm_v, "v_norm"}},
      .mlp = {{gate, "gate_proj.linear"}, {up, "up_proj.linear"}, {down, "down_proj.linear"}, {activation, "act_fn"}},
      .norm = NormKind::rms_fp32});
  all.push_back({.type = "gemma4_unified_vision", .prefix = "Gemma4UnifiedVision",
      .defaults = "hidden_size: 3840, patch_size: 16, pooling_kernel_size: 3, mm_posemb_size: 1120, output_proj_dims: 3840",
      .spellings = {{"hidden_size", "mm_embed_dim"}}});
  all.push_back({.type = "gemma4_unified_audio", .prefix = "Gemma4UnifiedAudio", .defaults = "output_proj_dims: 640",
      .spellings = {{"output_proj_dims", "audio_embed_dim"}}});
  all.push_back({.type = "gemma4_audio", .prefix = "Gemma4Audio",
      .defaults = R"(hidden_size: 1024, num_hidden_layers: 12, num_attention_heads: 8, subsampling_conv_channels: [128, 32],
                     conv_kernel_size: 5, output_proj_dims: 1536)"});
}
// clang-format on

}  // namespace

const Family* find_tower_family(std::string_view type) {
  static const std::vector<Family> kTowers = [] {
    std::vector<Family> all;
    for (const auto add : {add_qwen_towers, add_clip_likes, add_other_towers}) add(all);
    return all;
  }();
  const auto found = std::ranges::find(kTowers, type, &Family::type);
  return found == kTowers.end() ? nullptr : &*found;
}

}  // namespace rankcast::family_table
