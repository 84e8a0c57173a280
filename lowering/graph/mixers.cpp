#include "lowering/graph/mixers.hpp"

#include <array>

#include "lowering/graph/eager.hpp"
#include "lowering/graph/exchange.hpp"
#include "lowering/graph/fused_function.hpp"
#include "lowering/graph/linear.hpp"
#include "lowering/graph/views.hpp"

namespace rankcast::graph {
namespace {

/// A copy of another shape, in both passes.
Tensor resized_copy(Tracer& t, const Tensor& x, const Shape& shape, const char* name) {
  return t.tape.record(t.pointwise(name, shape, {x}), {x.slot}, [&t, whole = x.shape()](Step& step) {
    step.dx[0] = t.pointwise("input gradient", whole, {step.dy[0]});
  });
}

}  // namespace

MixerShare::MixerShare(Tracer& tracer, bool split)
    : batch(tracer.layout.batch),
      length(tracer.layout.length * tracer.scenario.cp),
      t_(tracer),
      split_(split),
      tp_(split ? tracer.layout.tp : 1) {}

Tensor MixerShare::enter(const Tensor& x) const {
  if (split_) return column_input(t_, x);
  return t_.layout.sequence_parallel ? restore_all_rows(t_, x) : x;
}

Tensor MixerShare::project_in(const Tensor& entered, const Linear& layer, const char* name) const {
  return (split_ ? column_linear : linear)(t_, entered, layer, name);
}

Tensor MixerShare::project_out(const Tensor& y, const Linear& layer) const {
  if (split_) return row_linear(t_, y, layer, "mixer output");
  const Tensor whole = linear(t_, y, layer, "mixer output");
  return t_.layout.sequence_parallel ? keep_own_rows(t_, whole) : whole;
}

Tensor MixerShare::to_heads(const Tensor& x, Count width) const {
  if (t_.scenario.cp == 1) return x;
  Tensor y = resized_copy(t_, x, x.shape().wide(width * t_.scenario.cp), "reordered");
  y = all_to_all(t_, y, GroupRole::context);
  return permute(t_, y, "reordered").reshaped(width);
}

Tensor MixerShare::to_sequence(const Tensor& y) const {
  if (t_.scenario.cp == 1) return y;
  Tensor x = permute(t_, y, "reordered");
  x = all_to_all(t_, x, GroupRole::context);
  return permute(t_, x, "reordered").reshaped(y.width * t_.scenario.cp);
}

/// causal_conv1d_fn, of the package of that name or of transformers. The second pads, cuts and activates in turn.
Tensor convolve(Tracer& t, const Tensor& x, const Convolution& convolution, bool activates) {
  const ModuleCall call(t, convolution.module);
  const Tensor weight = matmul_weight(t, convolution.weight);
  const Tensor bias = matmul_weight(t, convolution.bias);
  FusedFunction function{.name = "convolution", .output = x.shape()};
  if (fuses_scans(t)) {
    function.pattern = Pattern::convolution;
    return apply_fused(t, {x, weight, bias}, function);
  }
  function.scratch = {x.shape()};  // its input with the channels first
  Tensor y = apply_fused(t, {x, weight, bias}, function);
  y = narrow(t, y, y.shape());
  return activates ? function_of_input(t, y, "activation") : y;
}

Tensor pad_rows(Tracer& t, const Tensor& x, Count rows) { return resized_copy(t, x, x.shape().tall(rows), "padded"); }

Tensor cumulative_sum(Tracer& t, const Tensor& x) {
  return t.tape.record(t.opaque(Pattern::softmax, "running sum", x.shape(), {x}), {x.slot}, [&t](Step& step) {
    const Shape shape = step.dy[0].shape();
    const Tensor reversed = t.pointwise("reversed gradient", shape, {step.dy[0]});
    const Tensor summed = t.opaque(Pattern::softmax, "running sum", shape, {reversed});
    step.dx[0] = t.pointwise("input gradient", shape, {summed});
  });
}

Tensor against_chunk(Tracer& t, const Tensor& x, Count chunk, const char* name) {
  return t.tape.record(t.pointwise(name, x.shape().wide(x.width * chunk), {x}), {x.slot}, [&t](Step& step) {
    step.dx[0] = t.pointwise("input gradient", step.dy[0].shape(), {step.dy[0]});
  });
}

Tensor multiply_matrices(Tracer& t, const Tensor& a, const Tensor& b, const kernel::Matmul& form, const char* name) {
  if (!t.types.autocast) return batched_matmul(t, a, b, form, name);
  const Tensor left = cast(t, a, t.types.compute);
  const Tensor right = cast(t, b, t.types.compute);
  return batched_matmul(t, left, right, form, name);
}

/// modeling_lfm2.py, Lfm2ShortConv.forward.
Tensor mix(Tracer& t, const Tensor& x, const ShortConvolution& mixer) {
  const ModuleCall call(t, mixer.module);
  const MixerShare share(t, false);
  const Count width = share.scanned(mixer.convolution.channels);
  Tensor projected = share.project_in(share.enter(x), mixer.input, "gates and input");
  projected = share.to_heads(projected, 3 * width);
  const std::vector<Tensor> parts = split_columns(t, projected, std::array{width, width, width});
  Tensor y = multiply(t, parts[0], parts[2], "gated input");
  y = convolve(t, y, mixer.convolution, false);
  y = multiply(t, parts[1], y, "gated convolution");
  return share.project_out(share.to_sequence(y), mixer.output);
}

}  // namespace rankcast::graph
