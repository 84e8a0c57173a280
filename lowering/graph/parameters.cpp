#include "lowering/graph/parameters.hpp"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>

#include "lowering/graph/shards.hpp"
#include "model/specs/training_loop.hpp"

namespace rankcast::graph {
namespace {

/// Which block, and which of this rank's chunks, each module belongs to; kNone where none.
struct ModulePlace {
  std::int32_t layer = kNone, chunk = kNone;
};

/// The first of this rank's chunks whose stage has `part`, or kNone.
std::int32_t chunk_with(const RankLayout& layout, bool VirtualStage::* part) {
  for (std::int32_t chunk = 0; chunk < layout.pipeline.chunks(); ++chunk) {
    if (layout.stage(chunk).*part) return chunk;
  }
  return kNone;
}

/// What belongs to no block and does not follow the decoder goes with the embedding.
std::vector<ModulePlace> place_modules(const Architecture& model, const RankLayout& layout) {
  const std::int32_t embedding_chunk = chunk_with(layout, &VirtualStage::embedding);
  const std::int32_t mtp_chunk = chunk_with(layout, &VirtualStage::mtp);
  const std::int32_t head_chunk = chunk_with(layout, &VirtualStage::head);
  std::vector<std::optional<std::int32_t>> chunks(
      model.modules.size());  // of the modules that do not follow their parent
  for (std::int32_t chunk = 0; chunk < layout.pipeline.chunks(); ++chunk) {
    const VirtualStage& stage = layout.stage(chunk);
    for (Count layer = stage.first_layer; layer < stage.end_layer; ++layer) chunks[model.blocks[layer].module] = chunk;
  }
  for (const Block& block : model.blocks) chunks[block.module] = chunks[block.module].value_or(kNone);
  for (const Predictor& predictor : model.predictors) chunks[predictor.module] = mtp_chunk;
  for (const ModuleId module : output_modules(model)) {
    chunks[module] = module == model.head.module || model.predictors.empty() ? head_chunk : mtp_chunk;
  }

  std::vector<ModulePlace> places(model.modules.size(), {kNone, embedding_chunk});
  for (std::int32_t layer = 0; const Block* block : all_blocks(model)) places[block->module].layer = layer++;
  for (std::size_t module = 1; module < places.size(); ++module) {
    const ModulePlace& parent = places[model.modules[module].parent];
    if (parent.layer != kNone) places[module].layer = parent.layer;
    places[module].chunk = chunks[module].value_or(parent.chunk);
  }
  return places;
}

void hold_parameter(RankParameters& held, const LocalParameter& parameter, Count values) {
  const auto local = static_cast<LocalId>(held.parameters.size());
  held.holdings[parameter.source] = {local, values};
  held.module_weights[parameter.module].push_back(local);
  held.parameters.push_back(parameter);
}

/// A tied head and multi-token prediction read the embedding's own weight, or on another rank a copy
/// (megatron/core/models/common/language_module/language_module.py: setup_embeddings_and_output_layer).
void share_embedding(RankParameters& held, const Scenario& scenario, const PrecisionPolicy& types,
                     const RankLayout& layout, const Shard& shard) {
  const Architecture& model = *scenario.model;
  const std::int32_t mtp_chunk = chunk_with(layout, &VirtualStage::mtp);
  const std::int32_t head_chunk = model.tied() ? chunk_with(layout, &VirtualStage::head) : kNone;
  const std::int32_t chunk = std::max(mtp_chunk, head_chunk);
  Holding& holding = held.holdings[model.tokens.weight];
  if (holding.local == kNone && chunk != kNone) {
    LocalParameter copy = localize(scenario, types, model.tokens.weight, shard);
    copy.module = head_chunk != kNone ? model.head.module : model.tokens.module;
    copy.chunk = chunk;
    hold_parameter(held, copy, shard.values);
  }
  if (holding.local == kNone) return;

  LocalParameter& table = held.parameters[holding.local];
  table.tied_across_stages = layout.pipeline.other_embedding_rank(model.tied()) != 0 && layout.pipeline.copies() == 1;
  if (chunk > table.chunk) table.later_chunk = chunk;
  const auto read_by = [&](ModuleId module) {
    std::vector<LocalId>& weights = held.module_weights[module];
    if (module != table.module) weights.insert(weights.begin(), holding.local);
  };
  if (head_chunk != kNone) read_by(model.head.module);
  if (mtp_chunk != kNone) read_by(model.tokens.module);
}

void add_reference_model(RankParameters& held, const PrecisionPolicy& types) {
  const auto module_count = static_cast<ModuleId>(held.modules->size());
  const auto layer_count = static_cast<std::int32_t>(held.layers.size());
  held.first_reference = static_cast<LocalId>(held.parameters.size());

  auto modules = std::make_shared<std::vector<Module>>(*held.modules);
  for (ModuleId id = 0; id < module_count; ++id) {
    const Module& module = (*held.modules)[id];
    modules->push_back(id == kRootModule ? Module{"reference", module.type}
                                         : Module{module.name, module.type, module.parent + module_count});
    std::vector<LocalId> weights = held.module_weights[id];
    for (LocalId& local : weights) local += held.first_reference;
    held.module_weights.push_back(std::move(weights));
  }
  held.modules = std::move(modules);
  for (std::int32_t layer = 0; layer < layer_count; ++layer) held.layers.push_back(held.layers[layer] + module_count);
  for (LocalId local = 0; local < held.first_reference; ++local) {
    LocalParameter copy = held.parameters[local];
    copy.module += module_count;
    if (copy.layer != kNone) copy.layer += layer_count;
    copy.dtype = types.compute;
    copy.trainable = copy.tensor_partial = copy.tied_across_stages = false;
    copy.reference = true;
    held.parameters.push_back(copy);
  }
}

}  // namespace

RankParameters place_parameters(const Scenario& scenario, const Implementation& code, const RankLayout& layout) {
  const Architecture& model = *scenario.model;
  const PrecisionPolicy types = precision_policy(scenario);
  const std::vector<Shard> shards = shard_parameters(scenario, code, layout);
  const std::vector<ModulePlace> places = place_modules(model, layout);

  RankParameters held{.modules = {scenario.model, &model.modules}};
  held.module_weights.resize(model.modules.size());
  held.holdings.resize(model.parameters.size());
  for (const Block* block : all_blocks(model)) held.layers.push_back(block->module);
  for (ParameterId id = 0; id < std::ssize(model.parameters); ++id) {
    const ModulePlace& place = places[model.parameters[id].module];
    if (place.chunk == kNone || shards[id].values == 0) continue;
    LocalParameter parameter = localize(scenario, types, id, shards[id]);
    parameter.chunk = place.chunk;
    parameter.layer = place.layer;
    hold_parameter(held, parameter, shards[id].values);
  }
  share_embedding(held, scenario, types, layout, shards[model.tokens.weight]);
  if (training_loop(scenario).reference == ReferenceModel::own_copy) add_reference_model(held, types);
  return held;
}

}  // namespace rankcast::graph
