// Tensor.grad: autograd keeps the first gradient of a parameter and adds later ones into it, before any reduction.
#pragma once

#include <optional>
#include <vector>

#include "lowering/compose.hpp"

namespace rankcast {

class WholeGradients {
 public:
  /// Without `dtype`, a gradient has the type of its parameter.
  explicit WholeGradients(Lowering& lowering, std::optional<DType> dtype = std::nullopt);

  [[nodiscard]] const Operand& of(LocalId parameter) const { return sums_[parameter]; }
  [[nodiscard]] const std::vector<LocalId>& trainable() const { return trainable_; }
  /// Takes over the buffer of a HookPoint::Kind::gradient_ready.
  void receive(const HookPoint& point, bool first);
  void release_all();

 private:
  ProgramBuilder& builder_;
  std::vector<Operand> sums_;
  std::vector<LocalId> trainable_;
};

}  // namespace rankcast
