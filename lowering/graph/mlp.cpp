// Dense MLPs, as transformers' LlamaMLP and activations.py and Megatron's transformer/mlp.py compute them.
#include <array>
#include <utility>

#include "lowering/graph/eager.hpp"
#include "lowering/graph/fused_function.hpp"
#include "lowering/graph/layers.hpp"
#include "lowering/graph/linear.hpp"
#include "lowering/graph/recompute.hpp"
#include "lowering/graph/views.hpp"

namespace rankcast::graph {
namespace {

/// 0.5 x (1 + tanh(c (x + 0.044715 x³))), an operation at a time.
Tensor spelled_out_gelu(Tracer& t, const Tensor& x) {
  const Tensor half = scale(t, x);
  Tensor inner = power(t, autocast_to_fp32(t, x));
  inner = scale(t, inner);
  inner = add(t, x, inner);
  inner = scale(t, inner);
  inner = function_of_output(t, inner, "tanh");
  inner = shift(t, inner);
  return multiply(t, half, inner, "activation");
}

Tensor activate(Tracer& t, const Tensor& x, Activation function, ModuleId module) {
  const ModuleCall call(t, module);
  if (!t.code.fused) {
    if (function == Activation::gelu_new) return spelled_out_gelu(t, x);
    if (function == Activation::relu_squared) return power(t, autocast_to_fp32(t, function_of_output(t, x, "ReLU")));
    if (function == Activation::quick_gelu)
      return multiply(t, x, function_of_output(t, scale(t, x), "sigmoid"), "activation");
  }
  Tensor y = t.compute(kernel::Activate{Direction::forward, function}, "activation", x.shape(), {x});
  // ReLU's gradient can be told from its output, which the next matmul saves anyway.
  const Tensor saved = function == Activation::relu ? y : x;
  return t.tape.record(std::move(y), {x.slot}, [&t, function, saved](Step& step) {
    step.dx[0] = t.compute(kernel::Activate{Direction::backward, function}, "input gradient", saved.shape(),
                           {step.dy[0], saved});
  });
}

/// XIELUActivation: where(x > 0, a x² + x / 2, b (expm1(min(x, 0)) - x) + x / 2), with a and b learned.
Tensor xielu(Tracer& t, const Tensor& x, const Mlp& mlp) {
  const ModuleCall call(t, mlp.activation_module);
  const Tensor a = t.weight(mlp.activation_scales[0]), b = t.weight(mlp.activation_scales[1]);
  if (t.code.fused) return apply_fused(t, {x, a, b}, {.name = "activation", .output = x.shape()});
  const Tensor positive = t.pointwise("positive", x.shape().as(DType::uint8), {x});
  Tensor above = multiply(t, multiply(t, a, x), x);
  above = add(t, above, scale(t, x));
  Tensor below = function_of_output(t, function_of_input(t, x, "negative part"), "exponential");
  below = multiply(t, add(t, below, x), b);
  below = add(t, below, scale(t, x));
  return add(t, masked_fill(t, above, positive), below, "activation");
}

/// gpt-oss: (clamp(up) + 1) g sigmoid(alpha g), where g is the clamped gate.
Tensor clamped_gate(Tracer& t, const Tensor& gate, const Tensor& up) {
  const Tensor clamped = function_of_input(t, gate, "clamped gate");
  Tensor factor = function_of_input(t, up, "clamped up");
  Tensor gated = scale(t, clamped);
  gated = function_of_output(t, gated, "sigmoid");
  gated = multiply(t, clamped, gated);
  factor = shift(t, factor);
  return multiply(t, factor, gated, "gated activation");
}

Tensor activate_gated(Tracer& t, const Tensor& gate, const Tensor& up, Activation function) {
  kernel::GatedActivate kernel{Direction::forward, function, gate.width};
  Tensor y = t.compute(kernel, "gated activation", gate.shape(), {gate, up});
  kernel.direction = Direction::backward;
  return t.tape.record(std::move(y), {gate.slot, up.slot}, [&t, kernel, gate, up](Step& step) {
    step.dx[0] = t.code.overwrites_gate ? gate : t.empty("gate gradient", gate.shape());
    step.dx[1] = t.code.overwrites_gate ? up : t.empty("up gradient", up.shape());
    t.builder.launch(kernel, {step.dy[0], gate, up, out(step.dx[0]), out(step.dx[1])});
  });
}

using Projection = Tensor (*)(Tracer&, const Tensor&, const Linear&, const char*);

Tensor hidden_units(Tracer& t, const Tensor& x, const Mlp& mlp, Projection project) {
  if (!mlp.gated() && !mlp.activation_scales.empty()) return xielu(t, project(t, x, mlp.up, "up projection"), mlp);
  if (!mlp.gated()) return activate(t, project(t, x, mlp.up, "up projection"), mlp.activation, mlp.activation_module);
  if (mlp.gate_up || fused_with(t.code, mlp.gate, mlp.up)) {
    const Tensor gate_up = project(t, x, mlp.gate_up ? mlp.gate_up : mlp.gate, "gate and up projections");
    return activate_packed(t, gate_up, mlp.activation, mlp.activation_module);
  }
  Tensor gate = project(t, x, mlp.gate, "gate projection");
  if (!t.code.fused) gate = activate(t, gate, mlp.activation, mlp.activation_module);
  const Tensor up = project(t, x, mlp.up, "up projection");
  return t.code.fused ? activate_gated(t, gate, up, mlp.activation) : multiply(t, gate, up, "gated activation");
}

Tensor split_mlp(Tracer& t, const Tensor& x, const Mlp& mlp) {
  const Tensor hidden = mlp_hidden(t, x, mlp);
  return row_linear(t, hidden, mlp.down, "MLP output");
}

/// DeepSpeed's TiledMLP: a tile for each `hidden` tokens of the sequence, each recomputed in the backward pass.
Tensor tiled_mlp(Tracer& t, const Tensor& x, const Mlp& mlp) {
  std::vector<Tensor> tiles =
      split_rows(t, x, t.scenario.mlp_tiles > 0 ? t.scenario.mlp_tiles : ceil_div(t.layout.length, t.model.hidden));
  for (Tensor& tile : tiles) {
    tile = checkpoint(t, {&tile, 1}, Rerun::whole,
                      [&t, &mlp](std::span<const Tensor> saved) { return split_mlp(t, saved[0], mlp); });
  }
  Tensor y = concatenate_rows(t, tiles, "MLP output");
  t.saved_here();
  return y;
}

}  // namespace

// megatron/core/fusions/fused_bias_swiglu.py, fp8_input_store.
Tensor narrowed_for_activation(Tracer& t, const Tensor& gate_up) {
  if (!t.scenario.fp8_swiglu_input || !t.tape.recording || gate_up.dtype == DType::fp8) return gate_up;
  Tensor narrow = t.copy("gate and up projections in fp8", gate_up, DType::fp8);
  narrow.slot = gate_up.slot;
  return narrow;
}

Tensor activate_packed(Tracer& t, const Tensor& gate_up, Activation function, ModuleId module) {
  const Count width = gate_up.width / 2;
  if (!t.code.fused) {
    const std::vector<Tensor> halves = split_columns(t, gate_up, std::array{width, width});
    if (function == Activation::clamped_silu) return clamped_gate(t, halves[0], halves[1]);
    const Tensor gate = activate(t, halves[0], function, module);
    return multiply(t, gate, halves[1], "gated activation");
  }
  kernel::GatedActivate kernel{Direction::forward, function, width, true};
  const Shape shape = gate_up.dtype == DType::fp8 ? gate_up.shape().as(t.types.compute) : gate_up.shape();
  Tensor y = t.compute(kernel, "gated activation", shape.wide(width), {gate_up});
  kernel.direction = Direction::backward;
  const Tensor saved = narrowed_for_activation(t, gate_up);
  return t.tape.record(std::move(y), {gate_up.slot}, [&t, kernel, saved, shape](Step& step) {
    step.dx[0] = t.compute(kernel, "input gradient", shape, {step.dy[0], saved});
  });
}

Tensor activate_experts(Tracer& t, const Tensor& projected, const StackedExperts& experts) {
  return (experts.gated ? activate_packed : activate)(t, projected, experts.activation, kNone);
}

Tensor mlp_hidden(Tracer& t, const Tensor& x, const Mlp& mlp) {
  const Tensor input = column_input(t, x);
  return hidden_units(t, input, mlp, column_linear);
}

Tensor feed_forward(Tracer& t, const Tensor& x, const Mlp& mlp) {
  const ModuleCall call(t, mlp.module);
  return t.scenario.tiled_mlp ? tiled_mlp(t, x, mlp) : split_mlp(t, x, mlp);
}

Tensor unsplit_feed_forward(Tracer& t, const Tensor& x, const Mlp& mlp) {
  const ModuleCall call(t, mlp.module);
  const Tensor hidden = hidden_units(t, x, mlp, linear);
  return linear(t, hidden, mlp.down, "MLP output");
}

}  // namespace rankcast::graph
