// Matmuls with weights: linear layers with their adapters, whole or split over tensor-parallel ranks.
#pragma once

#include "lowering/graph/tracer.hpp"

namespace rankcast::graph {

struct MatmulForm {
  Count out = 0;
  const char* name = "projection";
  bool transposed = false;  // the weight is [in, out]
  bool fp8 = false;
  bool opens_region = false;   // Megatron's column-parallel matmul, which overlaps its own collectives
  bool custom = false;         // ZeRO-3's function, which saves its input even for a frozen weight
  Count groups = 0;            // of experts, if it is a grouped matmul
  CountsId split = kNone;      // as in kernel::GroupedMatmul
  bool closes_region = false;  // a row-parallel matmul that overlaps the reduction of its output
};

/// x · weightᵀ + bias, on operands that already have the type of the matmul. The weight may be quantised.
Tensor matmul(Tracer& t, const Tensor& x, const Tensor& weight, const Tensor& bias, const MatmulForm& form);
/// A weight as matmuls read it.
Tensor matmul_weight(Tracer& t, ParameterId parameter);

/// A layer that tensor parallelism does not split, or one inside a region that the caller has entered.
Tensor linear(Tracer& t, const Tensor& x, const Linear& layer, const char* name);
/// The same, but never in fp8, as routers and gates compute.
Tensor linear_in_16_bits(Tracer& t, const Tensor& x, const Linear& layer, const char* name);
/// The same in fp32, on copies of its input and weight, as routers compute.
Tensor linear_in_fp32(Tracer& t, const Tensor& x, const Linear& layer, const char* name);

/// Prepares the input that one or more column-parallel layers share.
Tensor column_input(Tracer& t, const Tensor& x);
Tensor column_linear(Tracer& t, const Tensor& x, const Linear& layer, const char* name);
Tensor row_linear(Tracer& t, const Tensor& x, const Linear& layer, const char* name);

}  // namespace rankcast::graph
