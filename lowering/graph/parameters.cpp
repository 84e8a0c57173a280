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

/// A model of the policy's architecture, without its adapters.
void add_other_model(RankParameters& held, const Architecture& model, const PrecisionPolicy& types, ModelRole role) {
  const auto index = static_cast<std::int32_t>(held.other_holdings.size() + 1);
  const auto module_count = static_cast<ModuleId>(model.modules.size()), first_module = index * module_count;
  const auto first_layer = static_cast<std::int32_t>(held.layers.size());

  auto modules = std::make_shared<std::vector<Module>>(*held.modules);
  for (const Module& module : model.modules) {
    const char* name = role == ModelRole::reference ? "reference" : role == ModelRole::critic ? "critic" : "reward";
    modules->push_back(module.parent == kNone ? Module{name, module.type}
                                              : Module{module.name, module.type, module.parent + first_module});
  }
  held.modules = std::move(modules);
  held.module_weights.resize(held.modules->size());
  for (const Block* block : all_blocks(model)) held.layers.push_back(block->module + first_module);

  std::vector<Holding>& holdings = held.other_holdings.emplace_back(model.parameters.size());
  const auto hold = [&](LocalParameter copy, Count values) {
    copy.module += first_module;
    if (copy.layer != kNone) copy.layer += first_layer;
    copy.model = index;
    copy.trainable = role == ModelRole::critic && model.parameters[copy.source].reaches_loss;
    copy.reference = role != ModelRole::critic;
    copy.tensor_partial &= copy.trainable;
    copy.tied_across_stages = false;
    if (copy.dtype == DType::uint8) copy.rows = model.parameters[copy.source].shape.front();
    copy.dtype = copy.trainable ? types.trained : types.frozen;
    copy.elements = values;
    held.module_weights[copy.module].push_back(static_cast<LocalId>(held.parameters.size()));
    held.parameters.push_back(copy);
    return Holding{static_cast<LocalId>(held.parameters.size() - 1), values};
  };
  const bool scores = role != ModelRole::reference;
  for (ParameterId id = 0; id < std::ssize(model.parameters); ++id) {
    const auto [local, values] = held.holdings[id];
    const Parameter& source = model.parameters[id];
    if (local == kNone || is_adapter(source) || (scores && source.module == model.head.module)) continue;
    holdings[id] = hold(held.parameters[local], values);
  }
  if (scores) {
    // It stands after the model's own parameters, since a tied head has no id.
    holdings.push_back(hold({.source = model.head.weight, .module = model.head.module, .rows = 1}, model.head.in));
    return;
  }
  for (const ModuleId module :
       {kRootModule, model.tokens.module, model.head.module}) {  // which may read another's weight
    std::vector<LocalId>& weights = held.module_weights[module + first_module];
    weights.clear();
    for (const LocalId local : held.module_weights[module])
      weights.push_back(holdings[held.parameters[local].source].local);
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
  // TRL's loss reads the head's weight from outside, so ZeRO-3 makes it an external parameter of the whole model
  // (deepspeed/runtime/zero/parameter_offload.py, ZeROOrderedDict).
  if (code.custom_linear && scenario.loss == LossKind::chunked_logprob && model.head.out == model.vocab)
    held.module_weights[kRootModule] = held.module_weights[model.head.module];
  for (const ModelRole role : training_loop(scenario).other_models) add_other_model(held, model, types, role);
  return held;
}

}  // namespace rankcast::graph
