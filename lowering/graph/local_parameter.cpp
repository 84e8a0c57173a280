// The type, size and first values of a rank's shard of a parameter.
#include <cmath>

#include "lowering/graph/parameters.hpp"
#include "lowering/graph/shards.hpp"

namespace rankcast::graph {
namespace {

/// bitsandbytes: int8 with an fp32 scale for each row, or 4 bits with a byte for each block of 64 and an fp32 scale for
/// each 256 of those.
Bytes quantised_bytes(const Shard& shard, int bits) {
  if (bits == 8) return shard.values + shard.rows * size_of(DType::fp32);
  const Count blocks = ceil_div(shard.values, 64);
  return ceil_div(shard.values, 2) + blocks + ceil_div(blocks, 256) * size_of(DType::fp32);
}

DType dtype_of(const PrecisionPolicy& types, const Parameter& parameter) {
  if (parameter.role == ParameterRole::adapter_in || parameter.role == ParameterRole::adapter_out)
    return types.adapters;
  return parameter.trainable ? types.trained : types.frozen;
}

kernel::InitWeights initial_values(const Architecture& model, ParameterId id, const TensorSlice& slice) {
  const Parameter& parameter = model.parameters[id];
  switch (parameter.role) {
    case ParameterRole::norm_scale:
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
  const bool quantised = shard.quantisable && !parameter.trainable && scenario.base_bits < 16;
  const Count elements = quantised ? quantised_bytes(shard, scenario.base_bits) : shard.values;
  return {.source = id,
          .module = parameter.module,
          .elements = elements,
          .rows = quantised ? elements : shard.rows,
          .dtype = quantised ? DType::uint8 : dtype_of(types, parameter),
          .init = initial_values(*scenario.model, id, shard.slice),
          .trainable = parameter.trainable,
          .decayed = parameter.role != ParameterRole::bias && parameter.role != ParameterRole::norm_scale,
          .expert = shard.expert,
          .tensor_sharded = shard.sharded,
          .tensor_partial = shard.partial && parameter.trainable};
}

DType stream_dtype(const Architecture& model, const PrecisionPolicy& types) {
  return dtype_of(types, model.parameters[model.tokens.weight]);
}

}  // namespace rankcast::graph
