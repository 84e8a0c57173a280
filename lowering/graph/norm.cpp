#include <utility>

#include "lowering/graph/eager.hpp"
#include "lowering/graph/layers.hpp"

namespace rankcast::graph {
namespace {

Tensor fused_norm(Tracer& t, const Tensor& x, const Norm& norm) {
  const Tensor weight = t.weight(norm.weight);
  const Tensor bias = t.weight(norm.bias);
  kernel::Normalize kernel{Direction::forward, norm.kind == NormKind::layer, x.width, static_cast<float>(norm.epsilon)};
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

Tensor eager_rms_norm(Tracer& t, const Tensor& x, const Norm& norm) {
  const Tensor unit = unit_rms(t, x);
  if (norm.weight == kNone) return cast(t, unit, x.dtype);
  if (norm.kind == NormKind::rms) {
    const Tensor narrow = cast(t, unit, x.dtype);
    return multiply(t, t.weight(norm.weight), narrow, "norm output");
  }
  const Tensor weight = cast(t, t.weight(norm.weight), DType::fp32);
  const Tensor scaled = multiply(t, unit, weight, "norm output");
  return cast(t, scaled, x.dtype);
}

}  // namespace

Tensor normalize(Tracer& t, const Tensor& x, const Norm& norm) {
  if (!norm) return x;
  const ModuleCall call(t, norm.module);
  const Tensor rows = x.width % norm.width == 0 ? x.reshaped(norm.width) : x;
  const bool one_kernel = t.code.fused || norm.kind == NormKind::layer;
  return (one_kernel ? fused_norm(t, rows, norm) : eager_rms_norm(t, rows, norm)).reshaped(x.width);
}

}  // namespace rankcast::graph
