#include "api/planning/throughput.hpp"

#include <algorithm>

#include "model/layers/tower.hpp"
#include "model/lengths.hpp"
#include "model/specs/training_loop.hpp"

namespace rankcast {
namespace {

double mixing_macs_per_token(const Architecture& model, Count seq_len) {
  double macs = 0;
  const auto add = [&](const Block& block) {
    for (const Sublayer& sublayer : block.sublayers) macs += mixing_macs(sublayer.layer, seq_len);
  };
  std::ranges::for_each(model.blocks, add);
  std::ranges::for_each(model.predictors, add, &Predictor::block);
  return macs;
}

/// Embeddings are looked up, not multiplied, unless they are also the head. Each predictor runs the head again.
Count multiplied_parameters(const Architecture& model) {
  Count count = active_parameter_count(model);
  if (!model.tied()) count -= model.parameters[model.tokens.weight].elements();
  for (const Embedding& table : {model.positions, model.per_layer.table}) {
    if (table) count -= model.parameters[table.weight].elements();
  }
  return count + std::ssize(model.predictors) * model.head.in * model.head.out;
}

/// Those of experts are counted as far as a token reaches them.
double trained_parameters(const Scenario& scenario) {
  const Architecture& model = *scenario.model;
  if (scenario.lora_rank == 0) return static_cast<double>(multiplied_parameters(model));
  Count count = 0;
  for (const Parameter& parameter : model.parameters) count += parameter.trainable ? parameter.elements() : 0;
  return static_cast<double>(count) * static_cast<double>(active_parameter_count(model)) /
         static_cast<double>(parameter_count(model));
}

/// Both passes where it is trained.
double tower_macs_per_token(const Scenario& scenario) {
  const Tower* tower = vision_tower(*scenario.model);
  if (tower == nullptr || scenario.images == 0) return 0;
  const double passes = scenario.model->parameters[tower->patch_embedding.weight].trainable ? 3 : 1;
  return passes * tower_macs(*tower, patches_in_image(*tower, scenario.image_patches)) *
         static_cast<double>(scenario.images) / mean_tokens(scenario);
}

}  // namespace

double tokens_per_step(const Scenario& scenario) {
  return static_cast<double>(scenario.global_batch()) * mean_tokens(scenario) *
         training_loop(scenario).sequences_in_sample;
}

double model_flops_per_token(const Scenario& scenario) {
  const auto weights = static_cast<double>(multiplied_parameters(*scenario.model));
  const double attention = mixing_macs_per_token(*scenario.model, attended_length(scenario));
  const double forward = weights + attention;
  const double backward = weights + trained_parameters(scenario) + 2 * attention;
  const TrainingLoop loop = training_loop(scenario);
  const auto passes = static_cast<double>(loop.scoring.size() + loop.passes.size());
  const double critic = scenario.objective == Objective::ppo ? 2 * forward : 0;
  return 2 * (forward * passes + backward + critic + tower_macs_per_token(scenario));
}

}  // namespace rankcast
