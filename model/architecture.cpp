#include "model/architecture.hpp"

#include <algorithm>

#include "model/layers/tower.hpp"

namespace rankcast {
namespace {

Count elements_or_zero(const Architecture& model, ParameterId parameter) {
  return parameter == kNone ? 0 : model.parameters[parameter].elements();
}

Count routed_parameters(const Architecture& model, const Moe& moe) {
  Count total = 0;
  if (const auto& stacked = moe.stacked) {
    for (const ParameterId id : {stacked->gate_up, stacked->down, stacked->gate_up_bias, stacked->down_bias}) {
      total += elements_or_zero(model, id);
    }
  }
  for (const Mlp& expert : moe.separate) {
    for (const Linear& linear : {expert.gate, expert.up, expert.gate_up, expert.down}) {
      for (const ParameterId id : {linear.weight, linear.bias, linear.lora_a, linear.lora_b}) {
        total += elements_or_zero(model, id);
      }
    }
  }
  return total;
}

}  // namespace

std::vector<const Block*> all_blocks(const Architecture& model) {
  std::vector<const Block*> blocks;
  blocks.reserve(model.blocks.size());
  for (const Block& block : model.blocks) blocks.push_back(&block);
  for (const Predictor& predictor : model.predictors) blocks.push_back(&predictor.block);
  for (const Tower& tower : model.towers) {
    for (const Block& block : tower.blocks) blocks.push_back(&block);
  }
  return blocks;
}

std::vector<ModuleId> output_modules(const Architecture& model) {
  std::vector modules{model.stream_merger.module, model.final_norm.module, model.project_out.module, model.head.module};
  std::erase(modules, kNone);
  return modules;
}

std::vector<const Moe*> moe_layers(const Architecture& model) {
  std::vector<const Moe*> layers;
  for (const Block* block : all_blocks(model)) {
    if (const Moe* moe = experts_of(*block)) layers.push_back(moe);
  }
  return layers;
}

const Moe* experts_of(const Block& block) {
  for (const Sublayer& sublayer : block.sublayers) {
    if (const Moe* moe = std::get_if<Moe>(&sublayer.layer)) return moe;
  }
  return nullptr;
}

const Moe* first_experts(const Architecture& model) {
  for (const Block& block : model.blocks) {
    if (const Moe* moe = experts_of(block)) return moe;
  }
  return nullptr;
}

bool has_dense_mlp(const Architecture& model) {
  return !layers_of_kind<Mlp>(model).empty() ||
         std::ranges::any_of(layers_of_kind<Moe>(model), [](const Moe* moe) { return moe->shared.has_value(); });
}

bool has_dropout(const Architecture& model) {
  return model.embedding_dropout > 0 ||
         std::ranges::any_of(model.blocks, [](const Block& block) { return block.residual_dropout > 0; }) ||
         std::ranges::any_of(attention_layers(model), [](const Attention* each) { return each->dropout > 0; });
}

Count parameter_count(const Architecture& model) {
  Count total = 0;
  for (const Parameter& parameter : model.parameters) total += parameter.elements();
  return total;
}

Count active_parameter_count(const Architecture& model) {
  Count total = parameter_count(model) - tower_parameter_count(model);
  for (const NgramEmbedding* ngrams : layers_of_kind<NgramEmbedding>(model))
    total -= model.parameters[ngrams->table.weight].elements();
  for (const Block* block : all_blocks(model)) {
    if (const Moe* moe = experts_of(*block))
      total -= routed_parameters(model, *moe) / moe->experts * (moe->experts - moe->top_k);
  }
  return total;
}

}  // namespace rankcast
