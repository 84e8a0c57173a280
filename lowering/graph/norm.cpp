// Norms, as transformers' LlamaRMSNorm, Gemma2RMSNorm and CohereLayerNorm compute them or in one kernel.
#include <algorithm>
#include <utility>

#include "lowering/graph/eager.hpp"
#include "lowering/graph/fused_function.hpp"
#include "lowering/graph/layers.hpp"
#include "lowering/graph/mixers.hpp"

namespace rankcast::graph {
namespace {

Tensor fused_norm(Tracer& t, const Tensor& x, const Norm& norm) {
  const Tensor weight = t.weight(norm.weight);
  const Tensor bias = t.weight(norm.bias);
  const bool centres = norm.kind == NormKind::layer || norm.kind == NormKind::layer_fp32;
  kernel::Normalize kernel{Direction::forward, centres, x.width, static_cast<float>(norm.epsilon)};
  Tensor y = t.empty("norm output", x.shape());
  const Tensor statistics = t.empty("norm statistics", {DType::fp32, x.rows(), 2});
  t.builder.launch(kernel, {x, weight, bias, out(y), out(statistics)});

  kernel.direction = Direction::backward;
  return t.tape.record(
      std::move(y), {x.slot, weight.slot, bias.slot}, [&t, kernel, x, weight, bias, statistics](Step& step) {
        const Tensor& dy = step.dy[0];
        step.dx[0] = t.empty("input gradient", x.shape());
        if (step.wants(1)) step.dx[1] = t.empty("weight gradient", weight.shape());
        if (step.wants(2)) step.dx[2] = t.empty("bias gradient", bias.shape());
        t.builder.launch(kernel, {dy, x, weight, statistics, out(step.dx[0]), out(step.dx[1]), out(step.dx[2])});
      });
}

/// x / sqrt(mean(x²) + epsilon), in fp32
Tensor unit_rms(Tracer& t, const Tensor& x) {
  const Tensor wide = cast(t, x, DType::fp32);
  Tensor factor = power(t, wide);
  factor = reduce_to(t, factor, wide.shape().wide(1));
  factor = shift(t, factor);
  factor = function_of_output(t, factor, "reciprocal deviation");
  return multiply(t, wide, factor, "normalized");
}

/// The same for x - mean(x), which is computed twice.
Tensor unit_variance(Tracer& t, const Tensor& x) {
  const Tensor wide = cast(t, x, DType::fp32);
  const Tensor mean = reduce_to(t, wide, wide.shape().wide(1));
  Tensor factor = power(t, add(t, wide, mean, "centred"));
  factor = reduce_to(t, factor, mean.shape());
  const Tensor centred = add(t, wide, mean, "centred");
  factor = function_of_output(t, shift(t, factor), "reciprocal deviation");
  return multiply(t, centred, factor, "normalized");
}

Tensor eager_norm(Tracer& t, const Tensor& x, const Norm& norm) {
  const Tensor unit = norm.kind == NormKind::layer_fp32 ? unit_variance(t, x) : unit_rms(t, x);
  if (norm.weight == kNone) return cast(t, unit, x.dtype);
  if (norm.kind == NormKind::rms) {
    const Tensor narrow = cast(t, unit, x.dtype);
    return multiply(t, t.weight(norm.weight), narrow, "norm output");
  }
  const Tensor weight = cast(t, t.weight(norm.weight), DType::fp32);
  const Tensor scaled = multiply(t, unit, weight, "norm output");
  return cast(t, scaled, x.dtype);
}

/// The RMSNormGated of mamba-ssm and of flash-linear-attention.
Tensor fused_gated_norm(Tracer& t, const Tensor& x, const Tensor& gate, const Norm& norm) {
  return apply_fused(t, {x, gate, t.weight(norm.weight)}, {.name = "norm output", .output = x.shape()});
}

Tensor wide_activation(Tracer& t, const Tensor& gate) {
  return function_of_input(t, cast(t, gate, DType::fp32), "activation");
}

}  // namespace

Tensor normalize(Tracer& t, const Tensor& x, const Norm& norm) {
  if (!norm) return x;
  const ModuleCall call(t, norm.module);
  Tensor rows = x.width % norm.width == 0 ? x.reshaped(norm.width) : x;
  if (norm.kind == NormKind::layer && !t.code.fused) rows = autocast_to_fp32(t, rows);
  const bool one_kernel = t.code.fused || norm.kind == NormKind::layer;
  return (one_kernel ? fused_norm(t, rows, norm) : eager_norm(t, rows, norm)).reshaped(x.width);
}

/// modeling_qwen3_5.py, Qwen3_5RMSNormGated.
Tensor normalize_then_gate(Tracer& t, const Tensor& x, const Tensor& gate, const Norm& norm) {
  const ModuleCall call(t, norm.module);
  if (fuses_scans(t)) return fused_gated_norm(t, x, gate, norm);
  Tensor y = eager_norm(t, x.reshaped(norm.width), norm);
  y = multiply(t, y, wide_activation(t, gate), "gated norm output");
  return cast(t, y, x.dtype).reshaped(x.width);
}

/// modeling_bamba.py, BambaRMSNormGated.
Tensor gate_then_normalize(Tracer& t, const Tensor& x, const Tensor& gate, const Norm& norm, Count group) {
  const ModuleCall call(t, norm.module);
  if (fuses_scans(t)) return fused_gated_norm(t, x, gate, norm);
  if (!norm) return multiply(t, x, function_of_input(t, gate, "activation"), "gated scan output");
  Tensor y = cast(t, x, DType::fp32);
  y = multiply(t, y, wide_activation(t, gate), "gated scan output");
  y = unit_rms(t, y.reshaped(std::min(group, x.width))).reshaped(x.width);
  return multiply(t, t.weight(norm.weight), cast(t, y, x.dtype), "norm output");
}

}  // namespace rankcast::graph
