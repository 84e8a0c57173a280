// The fp8 copies that a linear layer makes of its operands (transformer_engine/pytorch/module/linear.py, _Linear; and
// torchao/float8/float8_linear.py, which keeps no copy of a weight).
#pragma once

#include "lowering/graph/tracer.hpp"

namespace rankcast::graph {

/// The forward and input-gradient matmuls read along rows, and the weight gradient along columns. Both are the same
/// tensor where one orientation serves.
struct Oriented {
  Tensor along_rows, along_columns;
};

Oriented in_fp8(Tracer& t, const Tensor& x, bool along_rows, bool along_columns);

/// A weight as an fp8 matmul reads it. Transformer Engine's copies are the data-parallel policy's to keep, which knows
/// them by this operand's type.
Tensor fp8_weight(Tracer& t, const Tensor& weight);

}  // namespace rankcast::graph
