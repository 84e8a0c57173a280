// The optimizer classes of DeepSpeed that keep whole weights on every rank; each composes one rank's program.
#pragma once

#include "lowering/deepspeed/buckets.hpp"
#include "lowering/deepspeed/engine.hpp"
#include "lowering/deepspeed/parameter_groups.hpp"

namespace rankcast::zero {

/// A bare optimizer, or FP16_UnfusedOptimizer where the weights need a master copy.
Program lower_per_tensor_optimizer(Engine& engine);
Program lower_fp16_optimizer(Engine& engine);
Program lower_bf16_optimizer(Engine& engine);
/// DeepSpeedZeroOptimizer: stages 1 and 2.
Program lower_zero_optimizer(Engine& engine, Ownership ownership);

inline Partitioning zero_partitioning(const DeepSpeedConfig& config) {
  return config.round_robin_gradients ? Partitioning::round_robin : Partitioning::in_order;
}

}  // namespace rankcast::zero
