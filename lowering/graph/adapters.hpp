// PEFT's adapters: LoRA and DoRA on a linear layer, and LoRA on experts.
#pragma once

#include "lowering/graph/tracer.hpp"
#include "model/layers/moe.hpp"

namespace rankcast::graph {

/// `base` is what the frozen layer has made of `x`.
Tensor add_adapter(Tracer& t, const Tensor& x, const Tensor& base, const Linear& layer);

/// The same for an expert that is linear layers of its own. `a` and `b` may hold the adapters of gate and up together.
Tensor add_expert_adapter(Tracer& t, const Tensor& x, const Tensor& base, const Tensor& a, const Tensor& b);

/// A stack of experts' matrices as their module reads it: with its adapter added in, and expanded if it was quantised
/// on loading.
Tensor expert_weights(Tracer& t, ParameterId stack, StackedAdapter adapter);

}  // namespace rankcast::graph
