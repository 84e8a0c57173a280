// Mamba and Mamba-2, as transformers' modeling_jamba.py and modeling_bamba.py run them.
#include <algorithm>
#include <array>
#include <tuple>
#include <utility>

#include "lowering/graph/eager.hpp"
#include "lowering/graph/fused_function.hpp"
#include "lowering/graph/layers.hpp"
#include "lowering/graph/linear.hpp"
#include "lowering/graph/mixers.hpp"
#include "lowering/graph/recompute.hpp"
#include "lowering/graph/views.hpp"

namespace rankcast::graph {
namespace {

/// -exp(A_log), in fp32.
Tensor decay_rates(Tracer& t, ParameterId logarithms) {
  Tensor rates = cast(t, t.weight(logarithms), DType::fp32);
  rates = function_of_output(t, rates, "decay rates");
  return scale(t, rates, -1);
}

struct ScanInputs {
  Tensor values, step, b, c, rates;
};

/// mamba_selective_scan: the state of every token is a tensor, and a Python loop carries it along.
Tensor scan_by_token(Tracer& t, const ScanInputs& in, const MixerShare& share, const Mamba& mamba) {
  const Tensor step = function_of_input(t, in.step, "step");
  const auto by_state = [&](const Tensor& other, const char* name) {
    const Shape shape{DType::fp32, step.rows(), step.width * mamba.state};
    return t.tape.record(t.pointwise(name, shape, {step, other}), {step.slot, other.slot},
                         [&t, step, other](Step& back) {
                           if (back.wants(1))
                             back.dx[1] = t.pointwise("factor gradient", back.dy[0].shape(), {back.dy[0], step});
                           if (back.wants(0))
                             back.dx[0] = t.pointwise("factor gradient", back.dy[0].shape(), {back.dy[0], other});
                         });
  };
  const Tensor decays = function_of_output(t, by_state(in.rates, "log decays"), "decays");
  const Tensor writes = by_state(cast(t, in.b, DType::fp32), "write weights");
  const Tensor written = multiply(t, writes, cast(t, in.values, DType::fp32), "writes");

  const Count stride = ceil_div(share.length, kMostScanTurns);
  Tensor state = t.zeros("state", decays.shape().tall(share.batch));
  std::vector<Tensor> outputs;
  for (Count first = 0; first < share.length; first += stride) {
    const Shape turn = decays.shape().tall(share.batch * std::min(stride, share.length - first));
    const Tensor decay = narrow(t, decays, turn);
    const Tensor decayed =
        multiply(t, decay, state.elements.scale > decay.elements.scale ? narrow(t, state, turn) : state);
    state = add(t, decayed, narrow(t, written, turn), "state");
    const Tensor narrow_state = cast(t, state, in.values.dtype);
    const Tensor reads = narrow(t, in.c, in.c.shape().tall(turn.rows));
    outputs.push_back(reduce_to(t, multiply(t, narrow_state, reads), in.values.shape().tall(turn.rows)));
  }
  return concatenate_rows(t, outputs, "scan output");
}

/// The heads, groups and tokens that a rank scans.
struct ChunkSizes {
  Count heads, groups, head_dim, state, chunk, batch, rows;

  ChunkSizes(const Mamba2& mamba, const MixerShare& share)
      : heads(share.scanned(mamba.heads)),
        groups(share.scanned(mamba.groups)),
        head_dim(mamba.head_dim),
        state(mamba.state),
        chunk(mamba.chunk),
        batch(share.batch),
        rows(share.padded_tokens(mamba.chunk)) {}

  [[nodiscard]] Count channels() const { return heads * head_dim; }
  [[nodiscard]] Count mixed() const { return channels() + 2 * groups * state; }
  [[nodiscard]] Count chunks() const { return rows / chunk; }
};

Tensor exponentials_of_segment_sums(Tracer& t, const Tensor& x, Count chunk) {
  Tensor sums = against_chunk(t, x, chunk, "masked log decays");
  sums = cumulative_sum(t, sums);
  sums = permute(t, sums, "masked log decays");
  return function_of_output(t, sums, "decays in a chunk");
}

/// einsum's operands are copied where their batch axes do not lie together.
Tensor with_heads_first(Tracer& t, Tensor x) {
  x.strided = true;
  return contiguous(t, x);
}

Tensor contract(Tracer& t, const Tensor& a, const Tensor& b, const kernel::Matmul& form, const char* name) {
  const Tensor left = with_heads_first(t, a);
  const Tensor right = with_heads_first(t, b);
  return multiply_matrices(t, left, right, form, name);
}

/// mamba2_chunk_scan, in fp32, with B and C repeated for each head. Its locals live until it returns.
Tensor scan_by_chunk(Tracer& t, const ScanInputs& in, const ChunkSizes& s, const Mamba2& mamba) {
  const Count planes = s.chunks() * s.heads;
  Tensor step = add_rows_of(t, in.step, t.weight(mamba.step_bias), "step");
  step = function_of_input(t, step, "step");
  step = function_of_input(t, step, "clamped step");
  Tensor x = cast(t, in.values, DType::fp32);
  Tensor b = repeat_heads(t, cast(t, in.b, DType::fp32), s.state, s.heads / s.groups);
  Tensor c = repeat_heads(t, cast(t, in.c, DType::fp32), s.state, s.heads / s.groups);
  const Tensor skipped = multiply(t, t.weight(mamba.skip), pad_rows(t, x, s.rows), "skip connection");
  x = multiply(t, x, cast(t, step, DType::fp32));
  Tensor a = multiply(t, in.rates, cast(t, step, DType::fp32), "log decays");
  std::tie(x, a, b, c) =
      std::tuple{pad_rows(t, x, s.rows), pad_rows(t, a, s.rows), pad_rows(t, b, s.rows), pad_rows(t, c, s.rows)};

  const Tensor summed = cumulative_sum(t, a);
  const Tensor decays = exponentials_of_segment_sums(t, a, s.chunk);
  const Tensor scores = contract(t, c, b, {.m = s.chunk, .n = s.chunk, .k = s.state, .batch = planes}, "chunk scores");
  const Tensor weights = multiply(t, scores, decays, "chunk weights");
  const Tensor within =
      multiply_matrices(t, weights, with_heads_first(t, x),
                        {.m = s.chunk, .n = s.head_dim, .k = s.chunk, .batch = planes}, "chunk output");

  const Tensor decayed_b = multiply(t, b, function_of_output(t, summed, "decays"), "decayed B");
  Tensor states =
      contract(t, decayed_b, x, {.m = s.state, .n = s.head_dim, .k = s.chunk, .batch = planes}, "chunk states");
  const Count ends = s.chunks() / s.batch + 1;
  states = pad_rows(t, states, ends * s.batch * s.heads * s.state);
  const Tensor last_sums = reduce_to(t, summed, summed.shape().tall(ends * s.batch));
  const Tensor carried = multiply_matrices(
      t, exponentials_of_segment_sums(t, last_sums, ends), states,
      {.m = ends, .n = s.head_dim * s.state, .k = ends, .batch = s.batch * s.heads}, "carried states");
  states = narrow(t, carried, carried.shape().tall(planes));
  const Tensor read =
      contract(t, c, states, {.m = s.chunk, .n = s.head_dim, .k = s.state, .batch = planes}, "read states");
  const Tensor between = multiply(t, read, function_of_output(t, summed, "decays"));
  Tensor y = with_heads_first(t, add(t, within, between)).reshaped(s.channels());
  y = add(t, y, skipped, "scan output");
  return y.elements == in.values.elements ? y : narrow(t, y, y.shape().tall(in.values.rows()));
}

/// mamba_ssm/ops/triton/ssd_combined.py, MambaSplitConv1dScanCombinedFn, up to its norm. It saves the projection, and
/// convolves and scans again in the backward pass.
Tensor fused_chunk_scan(Tracer& t, const Tensor& projected, const Tensor& rates, const ChunkSizes& s,
                        const Mamba2& mamba) {
  const ModuleCall call(t, mamba.convolution.module);
  const Shape rows = projected.shape(), wide = rows.as(DType::fp32);
  const Shape states{DType::fp32, s.chunks(), s.channels() * s.state};
  const Shape scores{DType::fp32, s.rows, s.groups * s.chunk};
  const auto macs = static_cast<double>(s.chunk * (s.groups * s.state + s.channels()) + 2 * s.channels() * s.state);
  return apply_fused(
      t,
      {projected, rates, t.weight(mamba.convolution.weight), t.weight(mamba.convolution.bias),
       t.weight(mamba.step_bias), t.weight(mamba.skip)},
      {.name = "scan output",
       .output = rows.wide(s.channels()),
       .scratch = {rows.wide(s.mixed()), wide.wide(2 * s.heads), states, scores},
       .gradient_scratch = {rows.wide(s.mixed()), states.as(rows.dtype), scores, wide.wide(2 * s.groups * s.state)},
       .flops = 2 * macs * static_cast<double>(s.rows),
       .pattern = Pattern::chunk_scan});
}

}  // namespace

Tensor mix(Tracer& t, const Tensor& x, const Mamba& mamba) {
  const ModuleCall call(t, mamba.module);
  const MixerShare share(t, false);
  const std::vector<Tensor> halves = split_columns(t, share.project_in(share.enter(x), mamba.input, "input and gate"),
                                                   std::array{mamba.channels, mamba.channels});
  ScanInputs in{.values = convolve(t, halves[0], mamba.convolution, true)};
  const std::vector<Tensor> selected = split_columns(t, linear(t, in.values, mamba.selection, "step, B and C"),
                                                     std::array{mamba.step.in, mamba.state, mamba.state});
  in.step = normalize(t, selected[0], mamba.step_norm);
  in.b = normalize(t, selected[1], mamba.b_norm);
  in.c = normalize(t, selected[2], mamba.c_norm);
  in.step = linear(t, in.step, mamba.step, "step");
  in.rates = decay_rates(t, mamba.decay_rate);
  const Tensor skip = t.weight(mamba.skip);
  if (fuses_scans(t)) {
    // mamba_ssm/ops/selective_scan_interface.py, SelectiveScanFn, which also saves its output before the gate.
    const Shape shape = in.values.shape();
    const Tensor y =
        apply_fused(t, {in.values, in.step, in.rates, in.b, in.c, skip, halves[1]},
                    {.name = "scan output", .output = shape, .saved = {shape}, .pattern = Pattern::selective_scan});
    return share.project_out(y, mamba.output);
  }
  Tensor y = scan_by_token(t, in, share, mamba);
  y = add(t, y, multiply(t, in.values, skip, "skip connection"));
  y = multiply(t, y, function_of_input(t, halves[1], "activation"), "gated scan output");
  return share.project_out(y, mamba.output);
}

Tensor mix(Tracer& t, const Tensor& x, const Mamba2& mamba) {
  const ModuleCall call(t, mamba.module);
  const MixerShare share(t, t.code.splits_mixers);
  const ChunkSizes sizes(mamba, share);
  const Count channels = sizes.channels(), group_width = mamba.heads * mamba.head_dim / mamba.groups;
  Tensor projected = share.project_in(share.enter(x), mamba.input, "gate, input and step");
  projected = share.to_heads(projected, channels + sizes.mixed() + sizes.heads);
  const Tensor rates = decay_rates(t, mamba.decay_rate);
  if (fuses_scans(t)) {
    const Tensor scanned = fused_chunk_scan(t, projected, rates, sizes, mamba);
    // transformers hands the norm and the last matmul to the same function, which saves neither's input. The gate's
    // gradient is a part of the projection's.
    CheckpointWithoutOutput normed(t, !t.code.splits_mixers && !t.code.custom_linear && t.scenario.cp == 1);
    const Tensor gate = projected.part(0, scanned.shape());
    const Tensor y = normed.run({&scanned, 1}, [&](std::span<const Tensor> inputs) {
      return gate_then_normalize(t, inputs[0], gate, mamba.norm, group_width);
    });
    return normed.discard_until_gradient_of(share.project_out(share.to_sequence(y), mamba.output));
  }
  const std::vector<Tensor> parts = split_columns(t, projected, std::array{channels, sizes.mixed(), sizes.heads});
  const Count shared = sizes.groups * sizes.state;
  const std::vector<Tensor> mixed =
      split_columns(t, convolve(t, parts[1], mamba.convolution, true), std::array{channels, shared, shared});
  Tensor y = scan_by_chunk(t, {mixed[0], parts[2], mixed[1], mixed[2], rates}, sizes, mamba);
  y = gate_then_normalize(t, y, parts[0], mamba.norm, group_width);
  return share.project_out(share.to_sequence(y), mamba.output);
}

}  // namespace rankcast::graph
