// Each function mirrors the constructor of a vision model or projector in transformers' modeling files.
#include "model/families/towers.hpp"

#include <algorithm>
#include <array>
#include <functional>
#include <iterator>
#include <numeric>
#include <utility>

#include <fmt/core.h>

#include "base/document.hpp"
#include "base/quantity.hpp"
#include "model/families/family_table.hpp"
#include "model/families/part_builder.hpp"
#include "model/layers/tower.hpp"
#include "model/scenario.hpp"

namespace rankcast {
namespace {

constexpr Count kMaxSide = 1024;  // of a patch, or of a group of them

struct TowerParts : PartBuilder {
  Tower& tower;
  ModuleId parent;           // of the tower and the language model
  const ModelConfig& outer;  // the keys at the top of the file
  Count decoder_width;

  [[nodiscard]] Count side(std::string_view key) const { return config.size(key, kMaxSide); }
  [[nodiscard]] Count patches_of_image_size() const {
    const Count across = std::max<Count>(1, config.size("image_size") / side("patch_size"));
    return across * across;
  }

  void open(std::string_view name) const {
    tower.module = module(parent, name, family.prefix.ends_with("Vision") ? "*Model" : "*VisionModel");
    tower.width = hidden;
  }

  /// `frames` is 0 for a convolution in two dimensions.
  void add_patches(std::string_view name, Count frames, bool bias) const {
    std::vector shape{hidden, config.size_or("in_channels", 3, kMaxSide), side("patch_size"), side("patch_size")};
    if (frames > 0) shape.insert(shape.begin() + 2, frames);
    Linear& patches = tower.patch_embedding;
    patches = {.module = module(tower.module, name, frames > 0 ? "Conv3d" : "Conv2d"),
               .in = std::reduce(shape.begin() + 1, shape.end(), Count{1}, std::multiplies()),
               .out = hidden};
    patches.weight = parameter(patches.module, "weight", shape, ParameterRole::matrix);
    if (bias) patches.bias = parameter(patches.module, "bias", {hidden}, ParameterRole::bias);
  }

  void add_positions(std::string_view name, std::vector<Count> shape) const {
    shape.push_back(hidden);
    tower.position_tables.push_back(parameter(tower.module, name, std::move(shape), ParameterRole::embedding));
  }

  void add_blocks(std::string_view name) const {
    const ModuleId list = module(tower.module, name, "ModuleList");
    tower.used_blocks = config.size("num_hidden_layers", kMaxLayers);
    for (Count layer = 0; layer < tower.used_blocks; ++layer) {
      Block& block = tower.blocks.emplace_back(build_block(*this, list, std::to_string(layer), layer, {}));
      std::get<Attention>(block.sublayers.front().layer).causal = false;
    }
  }

  /// Two linear layers with a GELU between them.
  void add_two_layers(Projector& projector, ModuleId holder, std::array<std::string_view, 2> names, Count in,
                      Count inner, Condition bias = kYes) const {
    projector.insert(projector.end(), {linear(holder, names[0], in, inner, bias), Activation::gelu});
    projector.emplace_back(linear(holder, names[1], inner, decoder_width, bias));
  }
};

Count size_in_pair(const ModelConfig& config, std::string_view key, std::size_t index) {
  const std::vector<Value>& entries = config.at(key).items();
  const Count entry = entries.size() == 2 ? to_count(entries[index]).value_or(0) : 0;
  if (entry < 1 || entry > kMaxSide)
    config.refuse(key, "is not two sizes", fmt::format("Give two from 1 to {}", kMaxSide));
  return entry;
}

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
  b.tower.patches_in_token =
      size_in_pair(b.config, "merge_kernel_size", 0) * size_in_pair(b.config, "merge_kernel_size", 1);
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
  const std::array<Count, 3> channels{1, size_in_pair(b.config, "subsampling_conv_channels", 0),
                                      size_in_pair(b.config, "subsampling_conv_channels", 1)};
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

using TowerStep = void (*)(const TowerParts&);

struct TowerStyle {
  std::string_view wrapper;
  std::string_view family;  // of the tower's blocks
  TowerStep tower;
  TowerStep late_projector = nullptr;  // registered after the language model
  std::string_view outer_defaults;     // of the keys at the top of the file
  std::string_view absent;             // the tower of a config that describes none, if not the family's defaults
  bool chosen = false;                 // the config may name another family
  std::string_view block = "vision_config";
};

constexpr std::string_view kClipLarge =
    "hidden_size: 1024, intermediate_size: 4096, num_hidden_layers: 24, num_attention_heads: 16, patch_size: 14, "
    "image_size: 336";
constexpr std::string_view kLlavaKeys = "vision_feature_layer: -2, multimodal_projector_bias: true";
constexpr std::string_view kNoTower = "none";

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
});
// clang-format on

/// A tower's style with the keys that a config gives it.
struct ConfiguredTower {
  const TowerStyle* style;
  Family family;
  ModelConfig config, outer;
};

/// Reports of format 1 kept a tower's width and not its heads, whose default may not divide it.
void guess_unstated_heads(const Value& written, ModelConfig& config) {
  const Count hidden = config.size("hidden_size"), heads = config.size("num_attention_heads", kMaxHeads);
  if (written.at("num_attention_heads").is_null() && written.at("num_heads").is_null() && hidden % heads != 0 &&
      config.at("head_dim").is_null()) {
    config.set("num_attention_heads", std::gcd(hidden, Count{16}));
  }
}

std::vector<ConfiguredTower> towers_of(const Value& whole, std::string_view wrapper, const std::string& file) {
  std::vector<ConfiguredTower> found;
  for (const TowerStyle& style : kTowerStyles) {
    if (style.wrapper != wrapper) continue;
    Value written = whole.at(style.block);
    if (!written.is_object() && style.absent == kNoTower) continue;
    if (!written.is_object() && !style.absent.empty()) written = parse_hjson(style.absent, {});
    const Value& named = written.at("model_type");
    const std::string type = style.chosen && named.is_text() ? named.as_text() : std::string(style.family);
    if (style.chosen && type != "clip_vision_model" && type != "siglip_vision_model" && type != "pixtral") continue;
    const Family& family = *family_table::find_tower_family(type);
    ConfiguredTower tower{&style, family, ModelConfig(written, family, file, style.block),
                          ModelConfig(whole, {.defaults = style.outer_defaults}, file)};
    if (family.adjust != nullptr) family.adjust(tower.family, tower.config);
    guess_unstated_heads(written, tower.config);
    found.push_back(std::move(tower));
  }
  return found;
}

void run_step(TowerStep step, Architecture& model, ModuleRegistry& registry, const ConfiguredTower& configured,
              Tower& tower, ModuleId parent) {
  if (step == nullptr) return;
  auto id = static_cast<ParameterId>(model.parameters.size());
  step({{registry, configured.family, configured.config}, tower, parent, configured.outer, model.hidden});
  for (; id < std::ssize(model.parameters); ++id) tower.parameters.push_back(id);
}

}  // namespace

TowerBuilder::TowerBuilder(Architecture& model, ModuleRegistry& registry, std::string_view wrapper, std::string file)
    : model_(model), registry_(registry), wrapper_(wrapper), file_(std::move(file)) {}

void TowerBuilder::add_before_decoder(ModuleId parent) {
  parent_ = parent;
  for (const ConfiguredTower& each : towers_of(model_.config, wrapper_, file_)) {
    Tower& tower = model_.towers.emplace_back();
    if (each.style->block == "vision_config") run_step(each.style->tower, model_, registry_, each, tower, parent_);
  }
}

void TowerBuilder::add_after_decoder() {
  const std::vector<ConfiguredTower> towers = towers_of(model_.config, wrapper_, file_);
  for (std::size_t index = 0; index < towers.size(); ++index) {
    if (Tower& tower = model_.towers[index]; tower.module == kNone)
      run_step(towers[index].style->tower, model_, registry_, towers[index], tower, parent_);
  }
  for (std::size_t index = 0; index < towers.size(); ++index)
    run_step(towers[index].style->late_projector, model_, registry_, towers[index], model_.towers[index], parent_);
}

std::vector<std::string> tower_keys(const Value& config, std::string_view wrapper) {
  std::vector<std::string> paths;
  for (const ConfiguredTower& tower : towers_of(config, wrapper, {})) {
    std::ranges::copy(tower.outer.written_keys(), std::back_inserter(paths));
    if (!config.at(tower.style->block).is_object()) continue;
    paths.push_back(fmt::format("{}.model_type", tower.style->block));
    for (const std::string& key : tower.config.written_keys())
      paths.push_back(fmt::format("{}.{}", tower.style->block, key));
  }
  return paths;
}

}  // namespace rankcast
