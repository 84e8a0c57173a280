// Each function mirrors the constructor of a vision model or projector in transformers' modeling files.
#include "model/families/tower_styles.hpp"

#include <algorithm>
#include <string>

#include <fmt/core.h>

#include "base/quantity.hpp"

namespace rankcast {
namespace {

Projector qwen_merger(const TowerParts& b, std::string_view name, bool norms_merged) {
  const ModuleId merger = b.module(b.tower.module, name, "*PatchMerger");
  const Count merged = b.hidden * b.tower.patches_in_token;
  const bool third = b.config.knows("num_position_embeddings");
  Projector projector{b.norm(merger, third ? "norm" : "ln_q", norms_merged ? merged : b.hidden)};
  b.add_two_layers(projector, merger, {third ? "linear_fc1" : "mlp.0", third ? "linear_fc2" : "mlp.2"}, merged, merged);
  return projector;
}

void qwen_tower(const TowerParts& b) {
  Tower& tower = b.tower;
  const bool third = b.config.knows("num_position_embeddings");
  b.open("visual");
  tower.rotates_in_fp32 = true;
  tower.patches_in_token = b.side("spatial_merge_size") * b.side("spatial_merge_size");
  b.add_patches("patch_embed.proj", b.side("temporal_patch_size"), third);
  if (third) b.add_positions("pos_embed.weight", {b.config.size("num_position_embeddings")});
  b.add_blocks("blocks");
  tower.projector = qwen_merger(b, "merger", false);
  for (const Value& block : b.config.at("deepstack_visual_indexes").items()) {
    const std::string name = fmt::format("deepstack_merger_list.{}", tower.taps.size());
    tower.taps.push_back({to_count(block).value_or(0), qwen_merger(b, name, true)});
  }
}

/// SiglipMultiheadAttentionPoolingHead, whose result no language model reads.
void add_pooling_head(const TowerParts& b) {
  const ModuleId head = b.module(b.tower.module, "head", "*MultiheadAttentionPoolingHead");
  b.parameter(head, "probe", {1, 1, b.hidden}, ParameterRole::embedding);
  b.parameter(head, "attention.in_proj_weight", {3 * b.hidden, b.hidden}, ParameterRole::matrix);
  b.parameter(head, "attention.in_proj_bias", {3 * b.hidden}, ParameterRole::bias);
  b.linear(head, "attention.out_proj", b.hidden, b.hidden, kYes);
  b.norm(head, "layernorm", b.hidden);
  build_mlp(b, head, "mlp", b.config.size("intermediate_size"));
}

void clip_tower(const TowerParts& b) {
  Tower& tower = b.tower;
  const bool siglip = b.config.knows("vision_use_head");
  b.open("vision_tower");
  tower.own_patches = b.patches_of_image_size();
  if (!siglip) b.add_positions("embeddings.class_embedding", {});
  b.add_patches("embeddings.patch_embedding", 0, siglip);
  b.add_positions("embeddings.position_embedding.weight", {tower.own_patches + (siglip ? 0 : 1)});
  if (!siglip) tower.first_norm = b.norm(tower.module, "pre_layrnorm", b.hidden);
  b.add_blocks("encoder.layers");
  tower.last_norm = b.norm(tower.module, "post_layernorm", b.hidden);
  if (b.config.holds("vision_use_head")) add_pooling_head(b);
}

void pixtral_tower(const TowerParts& b) {
  b.open("vision_tower");
  b.add_patches("patch_conv", 0, false);
  b.tower.first_norm = b.norm(b.tower.module, "ln_pre", b.hidden);
  b.add_blocks("transformer.layers");
}

/// Those that take a tower of any family.
void chosen_tower(const TowerParts& b) { (b.family.type == "pixtral" ? pixtral_tower : clip_tower)(b); }

/// LLaVA reads the hidden states of some blocks, side by side, and never the last norm. Returns their width.
Count read_hidden_states(const TowerParts& b) {
  const Value& chosen = b.outer.at("vision_feature_layer");
  const Count blocks = std::ssize(b.tower.blocks);
  const Count state = std::clamp(to_count(chosen).value_or(-1), -blocks, blocks);
  b.tower.used_blocks = state < 0 ? blocks + 1 + state : state;
  b.tower.last_norm = {};
  return b.hidden * std::max<Count>(1, std::ssize(chosen.items()));
}

void add_llava_projector(const TowerParts& b, ModuleId holder, Count in) {
  b.add_two_layers(b.tower.projector, holder, {"linear_1", "linear_2"}, in, b.decoder_width,
                   b.outer.holds("multimodal_projector_bias") ? kYes : kNo);
}

void llava(const TowerParts& b) {
  chosen_tower(b);
  add_llava_projector(b, b.module(b.parent, "multi_modal_projector", "MultiModalProjector"), read_hidden_states(b));
}

void llava_next(const TowerParts& b) {
  b.parameter(b.parent, "image_newline", {b.decoder_width}, ParameterRole::embedding);
  llava(b);
}

void mistral3(const TowerParts& b) {
  chosen_tower(b);
  const Count merge = b.outer.size("spatial_merge_size", kMaxSide), width = read_hidden_states(b);
  const ModuleId holder = b.module(b.parent, "multi_modal_projector", "Mistral3MultiModalProjector");
  b.tower.patches_in_token = merge * merge;
  b.tower.projector = {b.norm(holder, "norm", b.hidden),
                       b.linear(holder, "patch_merger.merging_layer", b.hidden * merge * merge, b.hidden)};
  add_llava_projector(b, holder, width);
}

void paligemma(const TowerParts& b) {
  clip_tower(b);
  b.tower.projector = {b.linear(b.parent, "multi_modal_projector.linear", b.hidden, b.decoder_width, kYes)};
}

void gemma3(const TowerParts& b) {
  clip_tower(b);
  const ModuleId holder = b.module(b.parent, "multi_modal_projector", "Gemma3MultiModalProjector");
  Linear projection{.module = holder, .in = b.hidden, .out = b.decoder_width, .transposed = true};
  projection.weight =
      b.parameter(holder, "mm_input_projection_weight", {b.hidden, b.decoder_width}, ParameterRole::matrix);
  Norm norm = b.plain_norm(holder, "mm_soft_emb_norm", b.hidden);
  norm.weight = b.parameter(norm.module, "weight", {b.hidden}, ParameterRole::norm_scale);
  b.tower.patches_in_token = ceil_div(b.tower.own_patches, b.outer.size("mm_tokens_per_image"));
  b.tower.projector = {Pooling{b.tower.patches_in_token}, norm, projection};
}

void llama4(const TowerParts& b) {
  Tower& tower = b.tower;
  b.open("vision_model");
  tower.own_patches = b.patches_of_image_size();
  b.add_positions("class_embedding", {});
  b.add_positions("positional_embedding_vlm", {tower.own_patches + 1});
  const Count pixels = b.config.size("in_channels", kMaxSide) * b.side("patch_size") * b.side("patch_size");
  tower.patch_embedding = b.linear(tower.module, "patch_embedding.linear", pixels, b.hidden);
  tower.first_norm = b.norm(tower.module, "layernorm_pre", b.hidden);
  tower.last_norm = b.norm(tower.module, "layernorm_post", b.hidden);
  b.add_blocks("model.layers");
  const Count merged = b.config.size("intermediate_size"), narrow = b.config.size("projector_output_dim");
  tower.patches_in_token = ceil_div(merged, b.hidden);
  tower.projector = {
      b.linear(tower.module, "vision_adapter.mlp.fc1", merged, b.config.size("projector_input_dim")), Activation::gelu,
      b.linear(tower.module, "vision_adapter.mlp.fc2", narrow, narrow), Activation::gelu,
      b.linear(b.parent, "multi_modal_projector.linear_1", b.config.size("vision_output_dim"), b.decoder_width)};
}

void kimi_tower(const TowerParts& b) {
  b.open("vision_tower");
  b.tower.rotates_in_fp32 = true;
  b.tower.patches_in_token = b.size_in_pair("merge_kernel_size", 0) * b.size_in_pair("merge_kernel_size", 1);
  b.add_patches("patch_embed.proj", 0, true);
  b.add_positions("patch_embed.pos_emb.position_embeddings", {b.side("pos_emb_height"), b.side("pos_emb_width")});
  b.add_blocks("layers");
  b.tower.last_norm = b.norm(b.tower.module, "final_layernorm", b.hidden);
}

void kimi_projector(const TowerParts& b) {
  const ModuleId holder = b.module(b.parent, "mm_projector", "Kimi_K25MultimodalProjection");
  const Count merged = b.hidden * b.tower.patches_in_token;
  b.tower.projector = {b.norm(holder, "pre_norm", b.outer.size("projection_hidden_size"))};
  b.add_two_layers(b.tower.projector, holder, {"in_proj", "out_proj"}, merged, merged);
}

void gemma4_tower(const TowerParts& b) {
  b.open("vision_tower");
  b.tower.patches_in_token = b.side("pooling_kernel_size") * b.side("pooling_kernel_size");
  b.add_positions("patch_embedder.position_embedding_table", {2, b.config.size("position_embedding_size")});
  b.tower.patch_embedding =
      b.linear(b.tower.module, "patch_embedder.input_proj", 3 * b.side("patch_size") * b.side("patch_size"), b.hidden);
  b.add_blocks("encoder.layers");
}

void gemma4_projector(const TowerParts& b) {
  const Linear projection = b.linear(b.parent, "embed_vision.embedding_projection", b.hidden, b.decoder_width);
  b.tower.projector = {Pooling{b.tower.patches_in_token},
                       b.plain_norm(b.parent, "embed_vision.embedding_pre_projection_norm", b.hidden), projection};
}

void gemma4_embedder(const TowerParts& b) {
  Tower& tower = b.tower;
  b.open("embed_vision");
  const Count side = b.side("patch_size") * b.side("pooling_kernel_size"), pixels = 3 * side * side;
  b.add_positions("pos_embedding", {b.config.size("mm_posemb_size"), 2});
  tower.pixel_norm = b.layer_norm(tower.module, "patch_ln1", pixels);
  tower.patch_embedding = b.linear(tower.module, "patch_dense", pixels, b.hidden, kYes);
  tower.patch_norm = b.layer_norm(tower.module, "patch_ln2", b.hidden);
  tower.first_norm = b.layer_norm(tower.module, "pos_norm", b.hidden);
  const Count width = b.config.size("output_proj_dims");
  const Linear projection = b.linear(tower.module, "multimodal_embedder.embedding_projection", width, b.decoder_width);
  tower.projector = {b.plain_norm(tower.module, "multimodal_embedder.embedding_pre_projection_norm", width),
                     projection};
}

void glm_tower(const TowerParts& b) {
  Tower& tower = b.tower;
  const Count merge = b.side("spatial_merge_size"), out = b.config.size("intermediate_size_mlp");
  b.open("visual");
  tower.rotates_in_fp32 = true;
  tower.patches_in_token = merge * merge;
  b.add_positions("embeddings.position_embedding.weight", {b.patches_of_image_size()});
  b.add_patches("patch_embed.proj", b.side("temporal_patch_size"), true);
  b.add_blocks("blocks");
  const ModuleId merger = b.module(tower.module, "merger", "*PatchMerger");
  tower.projector = {b.linear(merger, "proj", out, out), b.layer_norm(merger, "post_projection_norm", out),
                     Activation::gelu,
                     build_mlp({b.registry, b.family, b.config, out}, merger, "", b.config.size("intermediate_size"))};
  tower.patch_norm = b.norm(tower.module, "post_conv_layernorm", b.hidden);
  Linear downsample{
      .module = b.module(tower.module, "downsample", "Conv2d"), .in = b.hidden * merge * merge, .out = out};
  downsample.weight = b.parameter(downsample.module, "weight", {out, b.hidden, merge, merge}, ParameterRole::matrix);
  downsample.bias = b.parameter(downsample.module, "bias", {out}, ParameterRole::bias);
  tower.projector.insert(tower.projector.begin(), downsample);
  tower.last_norm = b.norm(tower.module, "post_layernorm", b.hidden);
}

/// The width of the rows after a pixel shuffle.
Count merge_patches(const TowerParts& b, Count side) {
  b.tower.patches_in_token = side * side;
  return b.hidden * side * side;
}

void internvl(const TowerParts& b) {
  Tower& tower = b.tower;
  b.open("vision_tower");
  tower.own_patches = b.patches_of_image_size();
  b.add_positions("embeddings.cls_token", {1, 1});
  if (b.config.holds("use_mask_token")) b.add_positions("embeddings.mask_token", {1, 1});
  if (b.config.holds("use_absolute_position_embeddings"))
    b.add_positions("embeddings.position_embeddings", {1, tower.own_patches + 1});
  b.add_patches("embeddings.patch_embeddings.projection", 0, true);
  b.add_blocks("encoder.layer");
  if (!b.config.holds("use_mean_pooling")) tower.last_norm = b.layer_norm(tower.module, "layernorm", b.hidden);
  const double ratio = std::max(b.outer.real_or("downsample_ratio", 0.5, 1), 1.0 / kMaxSide);
  const Count merged = merge_patches(b, static_cast<Count>(1 / ratio));
  const ModuleId holder = b.module(b.parent, "multi_modal_projector", "InternVLMultiModalProjector");
  tower.projector = {b.layer_norm(holder, "layer_norm", merged)};
  b.add_two_layers(tower.projector, holder, {"linear_1", "linear_2"}, merged, b.decoder_width);
}

void idefics(const TowerParts& b) {
  Tower& tower = b.tower;
  b.open("vision_model");
  tower.own_patches = b.patches_of_image_size();
  b.add_patches("embeddings.patch_embedding", 0, true);
  b.add_positions("embeddings.position_embedding.weight", {tower.own_patches});
  b.add_blocks("encoder.layers");
  tower.last_norm = b.norm(tower.module, "post_layernorm", b.hidden);
  const Count merged = merge_patches(b, b.outer.size("scale_factor", kMaxSide));
  tower.projector = {b.linear(b.parent, "connector.modality_projection.proj", merged, b.decoder_width)};
}

void lfm2_vl(const TowerParts& b) {
  Tower& tower = b.tower;
  b.open("vision_tower");
  const Count pixels = b.config.size("in_channels", kMaxSide) * b.side("patch_size") * b.side("patch_size");
  tower.patch_embedding = b.linear(tower.module, "embeddings.patch_embedding", pixels, b.hidden, kYes);
  b.add_positions("embeddings.position_embedding.weight", {b.config.size("num_patches")});
  b.add_blocks("encoder.layers");
  tower.last_norm = b.norm(tower.module, "post_layernorm", b.hidden);
  if (b.config.holds("vision_use_head")) add_pooling_head(b);
  const Count merged = merge_patches(b, b.outer.size("downsample_factor", kMaxSide));
  const ModuleId holder = b.module(b.parent, "multi_modal_projector", "Lfm2VlMultiModalProjector");
  if (b.outer.holds("projector_use_layernorm")) tower.projector = {b.layer_norm(holder, "layer_norm", merged)};
  b.add_two_layers(tower.projector, holder, {"linear_1", "linear_2"}, merged, b.outer.size("projector_hidden_size"),
                   b.outer.holds("projector_bias") ? kYes : kNo);
}

void aya(const TowerParts& b) {
  clip_tower(b);
  read_hidden_states(b);
  const Count merged = merge_patches(b, b.outer.size("downsample_factor", kMaxSide));
  const Count both = b.outer.size_or("alignment_intermediate_size", b.decoder_width);
  Mlp mlp{.module = b.module(b.parent, "multi_modal_projector", "AyaVisionMultiModalProjector"), .width = both / 2};
  const Norm norm = b.layer_norm(mlp.module, "layernorm", merged);
  mlp.gate_up = b.linear(mlp.module, "linear_1", merged, both, kYes);
  mlp.down = b.linear(mlp.module, "linear_2", mlp.width, b.decoder_width, kYes);
  b.tower.projector = {norm, mlp};
}

void minimax(const TowerParts& b) {
  Tower& tower = b.tower;
  b.open("vision_tower");
  tower.rotates_in_fp32 = true;
  b.add_patches("embeddings.proj", b.side("temporal_patch_size"), false);
  tower.first_norm = b.norm(tower.module, "pre_layrnorm", b.hidden);
  b.add_blocks("layers");
  merge_patches(b, b.side("spatial_merge_size"));
  const Count inner = b.outer.size("projector_hidden_size");
  const ModuleId holder = b.module(b.parent, "multi_modal_projector", "MiniMaxM3VLMultiModalProjector");
  b.add_two_layers(tower.projector, holder, {"linear_1", "linear_2"}, b.hidden, inner);
  b.add_two_layers(tower.projector, holder, {"merge_linear_1", "merge_linear_2"},
                   b.decoder_width * tower.patches_in_token, inner);
}

void add_conformer_layer(const TowerParts& b, ModuleId layer) {
  const Count width = b.hidden, head_dim = ceil_div(width, b.config.size("num_attention_heads", kMaxHeads));
  const auto norms = [&](ModuleId holder, std::initializer_list<const char*> names) {
    for (const char* name : names) b.norm(holder, name, width);
  };
  for (const char* name : {"feed_forward1", "feed_forward2"}) {
    const ModuleId mlp = b.module(layer, name, "*FeedForward");
    b.linear(mlp, "ffw_layer_1.linear", width, 4 * width);
    b.linear(mlp, "ffw_layer_2.linear", 4 * width, width);
    norms(mlp, {"pre_layer_norm", "post_layer_norm"});
  }
  const ModuleId attention = b.module(layer, "self_attn", "*Attention");
  b.parameter(attention, "per_dim_scale", {head_dim}, ParameterRole::norm_scale);
  for (const char* name : {"q_proj.linear", "k_proj.linear", "v_proj.linear", "post.linear", "relative_k_proj"})
    b.linear(attention, name, width, width);
  const ModuleId convolution = b.module(layer, "lconv1d", "*LightConv1d");
  b.linear(convolution, "linear_start.linear", width, 2 * width);
  b.linear(convolution, "linear_end.linear", width, width);
  b.parameter(convolution, "depthwise_conv1d.weight", {width, 1, b.side("conv_kernel_size")}, ParameterRole::matrix);
  norms(convolution, {"pre_layer_norm", "conv_norm"});
  norms(layer, {"norm_pre_attn", "norm_post_attn", "norm_out"});
}

void gemma4_audio_tower(const TowerParts& b) {
  const ModuleId tower = b.tower.module = b.module(b.parent, "audio_tower", "*Model");
  const ModuleId stem = b.module(tower, "subsample_conv_projection", "*SubSampleConvProjection");
  const std::array<Count, 3> channels{1, b.size_in_pair("subsampling_conv_channels", 0),
                                      b.size_in_pair("subsampling_conv_channels", 1)};
  for (std::size_t step = 0; step < 2; ++step) {
    b.parameter(stem, fmt::format("layer{}.conv.weight", step), {channels[step + 1], channels[step], 3, 3},
                ParameterRole::matrix);
    b.norm(stem, fmt::format("layer{}.norm", step), channels[step + 1]);
  }
  b.linear(stem, "input_proj_linear", channels[1] / 4 * channels[2], b.hidden);
  for (Count layer = 0; layer < b.config.size("num_hidden_layers", kMaxLayers); ++layer) {
    const ModuleId module = b.module(tower, fmt::format("layers.{}", layer), "*Layer");
    add_conformer_layer(b, module);
    b.tower.blocks.push_back({module});
  }
  b.linear(tower, "output_proj", b.hidden, b.config.size("output_proj_dims"), kYes);
}

void gemma4_audio_projector(const TowerParts& b) {
  b.linear(b.parent, "embed_audio.embedding_projection", b.config.size("output_proj_dims"), b.decoder_width);
}

constexpr std::string_view kClipLarge =
    "hidden_size: 1024, intermediate_size: 4096, num_hidden_layers: 24, num_attention_heads: 16, patch_size: 14, "
    "image_size: 336";
constexpr std::string_view kLlavaKeys = "vision_feature_layer: -2, multimodal_projector_bias: true";

// clang-format off
constexpr auto kTowerStyles = std::to_array<TowerStyle>({
    {"qwen2_vl", "qwen2_vl_vision", qwen_tower},
    {"qwen2_5_vl", "qwen2_5_vl_vision", qwen_tower},
    {"qwen3_vl", "qwen3_vl_vision", qwen_tower},
    {"qwen3_vl_moe", "qwen3_vl_vision", qwen_tower},
    {"qwen3_5", "qwen3_5_vision", qwen_tower},
    {"qwen3_5_moe", "qwen3_5_vision", qwen_tower},
    {"llava", "clip_vision_model", llava, nullptr, kLlavaKeys, kClipLarge, true},
    {"llava_next", "clip_vision_model", llava_next, nullptr, kLlavaKeys, kClipLarge, true},
    {"llava_onevision", "siglip_vision_model", llava_next, nullptr, "vision_feature_layer: -1, multimodal_projector_bias: true",
     "hidden_size: 1152, intermediate_size: 4304, num_hidden_layers: 26, num_attention_heads: 16, patch_size: 14, image_size: 384, vision_use_head: false", true},
    {"mistral3", "pixtral", mistral3, nullptr, "vision_feature_layer: -1, multimodal_projector_bias: false, spatial_merge_size: 2", "patch_size: 14", true},
    {"paligemma", "siglip_vision_model", paligemma, nullptr, "",
     "hidden_size: 1152, intermediate_size: 4096, num_hidden_layers: 27, num_attention_heads: 16, patch_size: 14, vision_use_head: false"},
    {"gemma3", "siglip_vision_model", gemma3, nullptr, "mm_tokens_per_image: 256"},
    {"llama4", "llama4_vision_model", llama4},
    {"kimi_k25", "kimi_k25_vision", kimi_tower, kimi_projector, "projection_hidden_size: 1152"},
    {"gemma4", "gemma4_vision", gemma4_tower, gemma4_projector, "", kNoTower},
    {"gemma4", "gemma4_audio", gemma4_audio_tower, gemma4_audio_projector, "", kNoTower, false, "audio_config"},
    {"gemma4_unified", "gemma4_unified_vision", nullptr, gemma4_embedder, "", kNoTower},
    {"gemma4_unified", "gemma4_unified_audio", nullptr, gemma4_audio_projector, "", kNoTower, false, "audio_config"},
    {"qwen4", "qwen4_vision", qwen_tower},
    {"qwen4_moe", "qwen4_vision", qwen_tower},
    {"qwen4_exp", "qwen4_vision", qwen_tower},
    {"glm4v", "glm4v_vision", glm_tower},
    {"glm46v", "glm4v_vision", glm_tower},
    {"glm4v_moe", "glm4v_vision", glm_tower},
    {"internvl", "internvl_vision", internvl, nullptr, "downsample_ratio: 0.5"},
    {"idefics3", "idefics3_vision", idefics, nullptr, "scale_factor: 2"},
    {"smolvlm", "idefics3_vision", idefics, nullptr, "scale_factor: 2"},
    {"lfm2_vl", "siglip2_vision_model", lfm2_vl, nullptr, "downsample_factor: 2, projector_hidden_size: 2560, projector_bias: true, projector_use_layernorm: true"},
    {"aya_vision", "siglip_vision_model", aya, nullptr, "vision_feature_layer: -1, downsample_factor: 2, alignment_intermediate_size: null",
     "hidden_size: 1152, intermediate_size: 4304, num_hidden_layers: 26, num_attention_heads: 16, patch_size: 14, image_size: 384, vision_use_head: false"},
    {"minimax_m3_vl", "minimax_m3_vl_vision", minimax, nullptr, "projector_hidden_size: 6144"},
});
// clang-format on

}  // namespace

std::span<const TowerStyle> tower_styles() { return kTowerStyles; }

}  // namespace rankcast
