#include "lowering/graph/parameters.hpp"

#include <cstdint>
#include <utility>

#include "lowering/graph/shards.hpp"
#include "model/specs/training_loop.hpp"

namespace rankcast::graph {
namespace {

/// Which block, and which of this rank's chunks, each module belongs to; kNone where none.
struct ModulePlace {
  std::int32_t layer = kNone, chunk = kNone;
};

std::vector<ModulePlace> place_modules(const Architecture& model, const RankLayout& layout) {
  std::vector<ModulePlace> places(model.modules.size(), {kNone, layout.stage == 0 ? 0 : kNone});
  for (std::int32_t layer = 0; layer < layout.layers; ++layer) places[model.blocks[layer].module] = {layer, kNone};
  for (std::int32_t chunk = 0; chunk < layout.chunks; ++chunk) {
    const auto [first, end] = layout.layers_of(chunk);
    for (Count layer = first; layer < end; ++layer) places[model.blocks[layer].module].chunk = chunk;
  }
  const auto last_chunk = static_cast<std::int32_t>(layout.chunks - 1);
  for (const ModuleId module : {model.final_norm.module, model.head.module}) {
    if (module != kNone) places[module].chunk = layout.ends_model(last_chunk) ? last_chunk : kNone;
  }
  for (std::size_t module = 1; module < places.size(); ++module) {
    const ModuleId parent = model.modules[module].parent;
    if (places[parent].layer != kNone || parent == model.head.module) places[module] = places[parent];
  }
  return places;
}

void hold_parameter(RankParameters& held, const LocalParameter& parameter, Count values) {
  const auto local = static_cast<LocalId>(held.parameters.size());
  held.holdings[parameter.source] = {local, values};
  held.module_weights[parameter.module].push_back(local);
  held.parameters.push_back(parameter);
}

/// The head reads the embedding's own weight, or on the last stage of a pipeline a copy.
void tie_head(RankParameters& held, const Scenario& scenario, const PrecisionPolicy& types, const RankLayout& layout,
              const Shard& shard) {
  const Linear& head = scenario.model->head;
  if (layout.stage == layout.stages - 1 && layout.stages > 1) {
    LocalParameter copy = localize(scenario, types, head.weight, shard);
    copy.module = head.module;
    copy.chunk = static_cast<std::int32_t>(layout.chunks - 1);
    hold_parameter(held, copy, shard.values);
  }
  const LocalId local = held.holdings[head.weight].local;
  if (local == kNone) return;
  held.parameters[local].tied_across_stages = layout.stages > 1;
  if (layout.stages == 1) held.module_weights[head.module].insert(held.module_weights[head.module].begin(), local);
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
  for (const Block& block : model.blocks) held.layers.push_back(block.module);
  for (ParameterId id = 0; id < std::ssize(model.parameters); ++id) {
    const ModulePlace& place = places[model.parameters[id].module];
    if (place.chunk == kNone || shards[id].values == 0) continue;
    LocalParameter parameter = localize(scenario, types, id, shards[id]);
    parameter.chunk = place.chunk;
    parameter.layer = place.layer;
    hold_parameter(held, parameter, shards[id].values);
  }
  if (model.tied()) tie_head(held, scenario, types, layout, shards[model.head.weight]);
  if (training_loop(scenario).reference == ReferenceModel::own_copy) add_reference_model(held, types);
  return held;
}

}  // namespace rankcast::graph
