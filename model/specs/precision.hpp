// The number type of everything that a job keeps or sends. The `precision` key is interpreted here alone.
#pragma once

#include "model/scenario.hpp"

namespace rankcast {

struct PrecisionPolicy {
  DType compute = DType::bf16;  // of activations and of the inputs of matmuls
  // Parameters as the model's code sees them.
  DType trained = DType::bf16, frozen = DType::bf16, adapters = DType::bf16;
  DType accumulation = DType::bf16;  // of gradients over micro-batches
  DType reduction = DType::bf16;     // of gradients between ranks
  DType master = DType::fp32;        // what the optimizer updates; a copy only where it is wider than the weights
  DType moments = DType::fp32;
  bool autocast = false;  // matmuls cast what they read, and the residual stream keeps the embedding's type
  bool fp8 = false;       // the layers' matmuls narrow their inputs
  bool loss_scaling = false;

  /// The optimizer works in the 16 bits of the model itself.
  [[nodiscard]] bool pure() const { return master != DType::fp32 && moments != DType::fp32; }
  bool operator==(const PrecisionPolicy&) const = default;
};

PrecisionPolicy precision_policy(const Scenario& job);

}  // namespace rankcast
