// The dense feed-forward layer.
#pragma once

#include <vector>

#include "base/choices.hpp"
#include "model/layers/parts.hpp"

namespace rankcast {

struct Mlp {
  ModuleId module = kNone;  // the block's own where the MLP has none (OPT)
  ModuleId activation_module = kNone;
  Count width = 0;
  Activation activation = Activation::silu;
  std::vector<ParameterId> activation_scales;  // xIELU learns two numbers
  Linear gate;                                 // absent in a two-matrix MLP
  Linear up;
  Linear gate_up;  // in place of those two
  Linear down;

  [[nodiscard]] bool gated() const { return gate || gate_up; }
};

}  // namespace rankcast
