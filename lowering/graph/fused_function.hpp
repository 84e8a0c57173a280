// An autograd function of a kernel package, such as flash-linear-attention's, known by its tensors and its FLOPs.
#pragma once

#include <initializer_list>
#include <vector>

#include "lowering/graph/tracer.hpp"

namespace rankcast::graph {

/// It saves its inputs.
struct FusedFunction {
  const char* name = "";
  Shape output;
  std::vector<Shape> saved;             // what it makes and keeps
  std::vector<Shape> scratch;           // made and dropped in the forward pass, and made again in the backward pass
  std::vector<Shape> gradient_scratch;  // made and dropped in the backward pass alone
  double flops = 0;                     // of the forward pass, on tensor cores
  Pattern pattern = Pattern::pointwise;
};

/// Absent inputs are passed over.
Tensor apply_fused(Tracer& t, std::initializer_list<Tensor> inputs, const FusedFunction& function);

}  // namespace rankcast::graph
