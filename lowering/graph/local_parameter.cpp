// The type, size and first values of a rank's shard of a parameter.
#include <algorithm>
#include <cmath>

#include "lowering/graph/parameters.hpp"
#include "lowering/graph/shards.hpp"
#include "model/layers/sublayer.hpp"
#include "model/specs/sharding.hpp"
#include "model/specs/training_loop.hpp"

namespace rankcast::graph {
namespace {

/// As the checkpoint stores them, or else as bitsandbytes does: int8 with an fp32 scale for each row, or 4 bits with a
/// byte for each block of 64 and an fp32 scale for each 256 of those.
Bytes quantised_bytes(const Shard& shard, int bits, double stored_bits) {
  if (stored_bits > 0) return static_cast<Bytes>(std::ceil(static_cast<double>(shard.values) * stored_bits / 8));
  if (bits == 8) return shard.values + shard.rows * size_of(DType::fp32);
  const Count blocks = ceil_div(shard.values, 64);
  return ceil_div(shard.values, 2) + blocks + ceil_div(blocks, 256) * size_of(DType::fp32);
}

DType dtype_of(const PrecisionPolicy& types, const Parameter& parameter) {
  if (is_adapter(parameter)) return types.adapters;
  return parameter.trainable ? types.trained : types.frozen;
}

bool is_expert_stack(const Architecture& model, ParameterId id) {
  return model.parameters[id].shape.size() == 3 && std::ranges::any_of(moe_layers(model), [id](const Moe* moe) {
           return moe->stacked && (id == moe->stacked->gate_up || id == moe->stacked->down);
         });
}

/// torch.optim does; DeepSpeed and Megatron lay out their flat buffers for all that requires a gradient.
bool makes_state_on_first_gradient(const Scenario& scenario) {
  const PolicyKind kind = sharding_policy(scenario).kind;
  return kind == PolicyKind::ddp || kind == PolicyKind::fsdp;
}

kernel::InitWeights initial_values(const Architecture& model, ParameterId id, const TensorSlice& slice) {
  const Parameter& parameter = model.parameters[id];
  switch (parameter.role) {
    case ParameterRole::norm_scale:
    case ParameterRole::adapter_scale:
      return {id, slice, 1, 0};
    case ParameterRole::bias:
    case ParameterRole::adapter_out:
      return {id, slice, 0, 0};
    case ParameterRole::adapter_in:  // the variance of PEFT's Kaiming-uniform draw
      return {id, slice, 0, 1 / std::sqrt(3 * static_cast<float>(parameter.shape.back()))};
    default:
      return {id, slice, 0, static_cast<float>(model.init_stddev)};
  }
}

}  // namespace

LocalParameter localize(const Scenario& scenario, const PrecisionPolicy& types, ParameterId id, const Shard& shard) {
  const Parameter& parameter = scenario.model->parameters[id];
  const bool quantisable = parameter.stored_bits > 0 ? parameter.stored_bits < 16
                                                     : shard.quantisable || (scenario.quantize_experts &&
                                                                             is_expert_stack(*scenario.model, id));
  const bool quantised = quantisable && !parameter.trainable && scenario.base_bits < 16;
  const Count elements = quantised ? quantised_bytes(shard, scenario.base_bits, parameter.stored_bits) : shard.values;
  const bool trainable = parameter.trainable && (parameter.reaches_loss || !makes_state_on_first_gradient(scenario));
  const bool as_sharded = id == scenario.model->head.weight && loss_gathers_head(scenario);
  return {.source = id,
          .module = parameter.module,
          .elements = elements,
          .rows = quantised ? elements : shard.rows,
          .dtype = quantised    ? DType::uint8
                   : as_sharded ? types.frozen_shards
                                : dtype_of(types, parameter),
          .init = initial_values(*scenario.model, id, shard.slice),
          .trainable = trainable,
          .decayed = parameter.role != ParameterRole::bias && parameter.role != ParameterRole::norm_scale,
          .expert = shard.expert,
          .tensor_sharded = shard.sharded,
          .tensor_partial = shard.partial && trainable};
}

bool loss_gathers_head(const Scenario& scenario) {
  const Architecture& model = *scenario.model;
  const bool frozen_alone = !model.tied() && model.head.bias == kNone && !model.parameters[model.head.weight].trainable;
  return scenario.loss == LossKind::chunked_logprob && scenario.lora_rank > 0 && frozen_alone &&
         scenario.fsdp_wrap == FsdpWrap::layer && training_loop(scenario).wraps_ends;
}

DType stream_dtype(const Architecture& model, const PrecisionPolicy& types) {
  if (model.blocks.front().sublayers.front().fp32_stream) return DType::fp32;
  return dtype_of(types, model.parameters[model.tokens.weight]);
}

}  // namespace rankcast::graph
