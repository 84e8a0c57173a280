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
#include "model/families/tower_styles.hpp"
#include "model/scenario.hpp"

namespace rankcast {
namespace {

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
  for (const TowerStyle& style : tower_styles()) {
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

Count TowerParts::size_in_pair(std::string_view key, std::size_t index) const {
  const std::vector<Value>& entries = config.at(key).items();
  const Count entry = entries.size() == 2 ? to_count(entries[index]).value_or(0) : 0;
  if (entry < 1 || entry > kMaxSide)
    config.refuse(key, "is not two sizes", fmt::format("Give two from 1 to {}", kMaxSide));
  return entry;
}

Count TowerParts::patches_of_image_size() const {
  const Count across = std::max<Count>(1, config.size("image_size") / side("patch_size"));
  return across * across;
}

void TowerParts::open(std::string_view name) const {
  tower.module = module(parent, name, family.prefix.ends_with("Vision") ? "*Model" : "*VisionModel");
  tower.width = hidden;
}

void TowerParts::add_patches(std::string_view name, Count frames, bool bias) const {
  std::vector shape{hidden, config.size_or("in_channels", 3, kMaxSide), side("patch_size"), side("patch_size")};
  if (frames > 0) shape.insert(shape.begin() + 2, frames);
  Linear& patches = tower.patch_embedding;
  patches = {.module = module(tower.module, name, frames > 0 ? "Conv3d" : "Conv2d"),
             .in = std::reduce(shape.begin() + 1, shape.end(), Count{1}, std::multiplies()),
             .out = hidden};
  patches.weight = parameter(patches.module, "weight", shape, ParameterRole::matrix);
  if (bias) patches.bias = parameter(patches.module, "bias", {hidden}, ParameterRole::bias);
}

void TowerParts::add_positions(std::string_view name, std::vector<Count> shape) const {
  shape.push_back(hidden);
  tower.position_tables.push_back(parameter(tower.module, name, std::move(shape), ParameterRole::embedding));
}

void TowerParts::add_blocks(std::string_view name) const {
  const ModuleId list = module(tower.module, name, "ModuleList");
  tower.used_blocks = config.size("num_hidden_layers", kMaxLayers);
  for (Count layer = 0; layer < tower.used_blocks; ++layer) {
    Block& block = tower.blocks.emplace_back(build_block(*this, list, std::to_string(layer), layer, {}));
    std::get<Attention>(block.sublayers.front().layer).causal = false;
  }
}

void TowerParts::add_two_layers(Projector& projector, ModuleId holder, std::array<std::string_view, 2> names, Count in,
                                Count inner, Condition bias) const {
  projector.insert(projector.end(), {linear(holder, names[0], in, inner, bias), Activation::gelu});
  projector.emplace_back(linear(holder, names[1], inner, decoder_width, bias));
}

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
