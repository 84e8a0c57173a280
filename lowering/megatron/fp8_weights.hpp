// The quantised weights that Transformer Engine keeps from one optimizer step to the next
// (transformer_engine/pytorch/module/base.py, quantize_weight; pytorch/tensor/utils.py, post_all_gather_processing).
#pragma once

#include <vector>

#include "lowering/compose.hpp"

namespace rankcast {

class Fp8Weights {
 public:
  explicit Fp8Weights(Lowering& lowering) : lowering_(lowering) {}

  /// Allocates the orientations that the policy's own copy, `stored`, is not.
  void add(LocalId parameter, const Operand& stored);
  /// Quantises or transposes the new weights, once in a step.
  void refresh();

 private:
  struct Copies {
    ModuleId module;
    Operand stored, made;
  };

  Lowering& lowering_;
  std::vector<Copies> copies_;
};

}  // namespace rankcast
