// The gated delta net and Kimi's delta attention, as transformers' modeling_qwen3_5.py and modeling_kimi_linear.py run
// them.
#include <algorithm>
#include <array>
#include <span>
#include <utility>

#include "lowering/graph/eager.hpp"
#include "lowering/graph/fused_function.hpp"
#include "lowering/graph/layers.hpp"
#include "lowering/graph/linear.hpp"
#include "lowering/graph/mixers.hpp"
#include "lowering/graph/views.hpp"

namespace rankcast::graph {
namespace {

constexpr Count kChunk = DeltaNet::kChunk;

struct DeltaInputs {
  Tensor query, key, value, decay, strength;
};

/// The heads and tokens that a rank scans.
struct DeltaSizes {
  Count key_heads, heads, key_dim, value_dim, batch, rows;

  [[nodiscard]] Count chunks() const { return rows / kChunk; }
  [[nodiscard]] Count planes() const { return chunks() * heads; }
};

/// Runs the projections, and cuts or joins their outputs into tensors of `widths`.
std::vector<Tensor> project_to(Tracer& t, const Tensor& x, const DeltaNet& net, const MixerShare& share,
                               std::span<const Count> widths) {
  std::vector<Tensor> parts;
  Tensor pending;
  for (const Linear& projection : net.projections) {
    if (t.values_of(projection.weight) == 0) continue;  // it has been fused into the first
    Tensor y = share.project_in(x, projection, "mixer input");
    if (pending) y = concatenate(t, pending, y, y.shape().wide(pending.width + y.width), "mixer input");
    const std::span<const Count> rest = widths.subspan(parts.size());
    pending = kept_if(y.width < rest.front(), y);
    if (pending) continue;
    std::size_t count = 0;
    for (Count covered = 0; covered < y.width; ++count) covered += rest[count];
    const std::vector<Tensor> cut = count == 1 ? std::vector{y} : split_columns(t, y, rest.first(count));
    parts.insert(parts.end(), cut.begin(), cut.end());
  }
  return parts;
}

/// -exp(A_log) softplus(x + dt_bias), in fp32.
Tensor log_decay(Tracer& t, const Tensor& x, const DeltaNet& net) {
  const ModuleCall call(t, t.owner_of(net.decay_rate));
  const Tensor rates = function_of_output(t, cast(t, t.weight(net.decay_rate), DType::fp32), "decay rates");
  Tensor decay = cast(t, x, DType::fp32);
  decay = add_rows_of(t, decay, t.weight(net.decay_bias), "step");
  decay = function_of_input(t, decay, "step");
  return multiply(t, decay, rates, "log decays");
}

/// fla/ops/gated_delta_rule/chunk.py, ChunkGatedDeltaRuleFunction, and fla/ops/kda/chunk.py. They save the normed query
/// and key in place of the given ones, and each chunk's inverse; Kimi's also saves the scores. The backward pass makes
/// w, u, the chunks' states and the new values again.
Tensor fused_delta_rule(Tracer& t, const DeltaInputs& in, const DeltaSizes& s, bool by_channel) {
  const Shape keys{in.value.dtype, s.rows, s.heads * s.key_dim}, values = keys.wide(s.heads * s.value_dim);
  const Shape states{keys.dtype, s.planes(), s.key_dim * s.value_dim};
  const auto macs = static_cast<double>(3 * s.key_dim * s.value_dim + kChunk * (3 * s.key_dim + 2 * s.value_dim));
  FusedFunction rule{.name = "scan output",
                     .output = in.value.shape(),
                     .saved = {keys.wide(s.heads * kChunk * (by_channel ? 2 : 1))},
                     .scratch = {keys, values, states, values},
                     .gradient_scratch = {states, values, keys},
                     .flops = 2 * macs * static_cast<double>(s.rows * s.heads),
                     .pattern = Pattern::delta_rule};
  if (by_channel) rule.scratch.insert(rule.scratch.end(), {keys, keys});  // the query and key with their decays
  const Tensor query = function_of_output(t, in.query, "unit query");
  const Tensor key = function_of_output(t, in.key, "unit key");
  const Tensor value = permute(t, in.value, "value");
  return apply_fused(t, {query, key, value, in.decay, in.strength}, rule);
}

Tensor unit_length(Tracer& t, const Tensor& x, Count head_dim) {
  const Tensor heads = x.reshaped(head_dim);
  Tensor factor = multiply(t, heads, heads);
  factor = reduce_to(t, factor, heads.shape().wide(1));
  factor = function_of_output(t, factor, "reciprocal length");
  return multiply(t, heads, factor, "unit heads").reshaped(x.width);
}

/// In fp32 and whole chunks, with a query and key for each head of the values.
DeltaInputs widened(Tracer& t, DeltaInputs in, const DeltaSizes& s) {
  for (Tensor* part : {&in.query, &in.key}) *part = repeat_heads(t, *part, s.key_dim, s.heads / s.key_heads);
  const std::array parts{&in.query, &in.key, &in.value, &in.strength, &in.decay};
  for (Tensor* part : parts) *part = cast(t, *part, DType::fp32);
  in.query = unit_length(t, in.query, s.key_dim);
  in.key = unit_length(t, in.key, s.key_dim);
  in.query = scale(t, in.query);
  for (Tensor* part : parts) *part = pad_rows(t, *part, s.rows);
  return in;
}

/// whole[index] = part. Autograd copies the whole gradient for each such assignment.
Tensor assign_part(Tracer& t, const Tensor& whole, const Tensor& part) {
  t.builder.copy(part, whole.part(0, part.shape()));
  return t.tape.record(whole, {whole.slot, part.slot}, [&t, shape = part.shape()](Step& step) {
    step.dx[0] = t.copy("input gradient", step.dy[0], step.dy[0].dtype);
    step.dx[1] = t.copy("input gradient", step.dy[0].part(0, shape), shape.dtype);
  });
}

/// What the loop over chunks reads, for all of them.
struct ChunkTerms {
  Tensor values, state_weights, query, key, scores;
  Tensor decays;  // in place of `scores`, which Kimi's loop makes from these
};

Tensor scores_by_channel(Tracer& t, const Tensor& left, const Tensor& right, const Tensor& decays, Count key_dim) {
  const Tensor pairs = t.tape.record(
      t.pointwise("key pairs", decays.shape(), {left, right}), {left.slot, right.slot}, [&t, left, right](Step& step) {
        for (std::size_t side = 0; side < 2; ++side) {
          step.dx[side] = t.pointwise("factor gradient", step.dy[0].shape(), {step.dy[0], side == 0 ? right : left});
        }
      });
  const Tensor decayed = multiply(t, pairs, decays).reshaped(key_dim);
  return reduce_to(t, decayed, decayed.shape().wide(1));
}

Tensor carry_state(Tracer& t, const ChunkTerms& all, const DeltaSizes& s) {
  const Count chunks = s.chunks() / s.batch, stride = ceil_div(chunks, kMostScanTurns);
  Tensor state;
  Tensor output = t.zeros("scan output", all.values.shape());
  for (Count first = 0; first < chunks; first += stride) {
    const Count planes = s.batch * s.heads * std::min(stride, chunks - first);
    const auto now = [&](const Tensor& whole) {
      return narrow(t, whole, {whole.dtype, planes, whole.elements.scale / s.planes()});
    };
    const auto times = [&](const Tensor& a, const Tensor& b, Count m, Count k) {
      return multiply_matrices(t, a, b, {.m = m, .n = s.value_dim, .k = k, .batch = planes}, "chunk product");
    };
    const Shape states{DType::fp32, planes * s.key_dim, s.value_dim};
    if (!state) state = t.zeros("state", states);
    if (state.rows() != states.rows) state = narrow(t, state, states);
    const Tensor known = times(now(all.state_weights), state, kChunk, s.key_dim);
    const Tensor fresh = add(t, now(all.values), known, "new values");
    const Tensor query = now(all.query);
    const Tensor key = now(all.key);
    const Tensor between = times(query, state, kChunk, s.key_dim);
    const Tensor scores = all.decays ? scores_by_channel(t, query, key, now(all.decays), s.key_dim) : now(all.scores);
    output = assign_part(t, output, add(t, between, times(scores, fresh, kChunk, kChunk)));
    const Tensor decayed = function_of_input(t, state, "decayed state");
    state = add(t, decayed, times(key, fresh, s.key_dim, kChunk), "state");
  }
  return output;
}

/// torch.linalg.solve_triangular, which saves the system and its result.
Tensor solve(Tracer& t, const Tensor& system, const Tensor& right, const DeltaSizes& s) {
  const Count width = right.elements.scale / (s.planes() * kChunk);
  const kernel::Matmul form{.m = kChunk, .n = width, .k = kChunk, .batch = s.planes()};
  const Tensor solved = t.compute(form, "solved chunks", right.shape(), {system, right, {}});
  return t.tape.record(solved, {system.slot, right.slot}, [&t, system, solved, form](Step& step) {
    step.dx[1] = t.compute(form, "input gradient", solved.shape(), {system, step.dy[0], {}});
    const Tensor whole = t.compute(kernel::Matmul{.m = kChunk, .n = kChunk, .k = form.n, .batch = form.batch},
                                   "input gradient", system.shape(), {step.dx[1], solved, {}});
    step.dx[0] = t.pointwise("input gradient", system.shape(), {whole});
  });
}

/// Kimi's fallback inverts each chunk's system a row at a time, and saves a copy of the rows so far each time.
Tensor invert_by_rows(Tracer& t, Tensor system, const DeltaSizes& s) {
  for (Count row = 1; row < kChunk; ++row) {
    const Shape shape{DType::fp32, s.planes(), row};
    const Tensor own = permute(t, narrow(t, system, shape), "row");
    const Tensor earlier = permute(t, narrow(t, system, shape.wide(row * row)), "earlier rows");
    system = assign_part(t, system, add(t, own, reduce_to(t, multiply(t, own, earlier), shape)));
  }
  return shift(t, system);
}

/// torch_chunk_gated_delta_rule and chunk_kimi_delta_attention. Their locals live until they return.
Tensor delta_rule_by_chunk(Tracer& t, const DeltaInputs& given, const DeltaSizes& s, bool by_channel) {
  const DeltaInputs in = widened(t, given, s);
  const Tensor values = multiply(t, in.value, in.strength, "weighted values");
  const Tensor keys = multiply(t, in.key, in.strength, "weighted keys");
  const Tensor summed = cumulative_sum(t, in.decay);
  const auto decayed = [&](const Tensor& x) { return multiply(t, x, function_of_output(t, summed, "decays")); };
  const auto times = [&](const Tensor& a, const Tensor& b, Count n, Count k) {
    return multiply_matrices(t, a, b, {.m = kChunk, .n = n, .k = k, .batch = s.planes()}, "chunk product");
  };
  Tensor decays = against_chunk(t, summed, kChunk, "log decays in a chunk");
  decays = permute(t, decays, "masked log decays");
  decays = function_of_output(t, decays, "decays in a chunk");
  ChunkTerms terms;
  if (by_channel) {
    const Tensor inverse = invert_by_rows(t, scores_by_channel(t, keys, in.key, decays, s.key_dim), s);
    terms = {times(inverse, values, s.value_dim, kChunk), times(inverse, decayed(keys), s.key_dim, kChunk)};
    terms.decays = decays;
  } else {
    const Tensor system = multiply(t, times(keys, in.key, kChunk, s.key_dim), decays, "chunk system");
    terms.scores = multiply(t, times(in.query, in.key, kChunk, s.key_dim), decays, "chunk scores");
    terms.values = solve(t, system, values, s);
    terms.state_weights = solve(t, system, decayed(keys), s);
  }
  terms.query = decayed(in.query);
  terms.key = decayed(in.key);
  const Tensor output = carry_state(t, terms, s).reshaped(given.value.width);
  return cast(t, narrow(t, output, output.shape().tall(given.value.rows())), given.value.dtype);
}

}  // namespace

Tensor mix(Tracer& t, const Tensor& x, const DeltaNet& net) {
  const ModuleCall call(t, net.module);
  const MixerShare share(t, t.code.splits_mixers);
  const bool by_channel = net.decays_by_channel();
  const DeltaSizes s{
      share.scanned(net.key_heads), share.scanned(net.value_heads), net.key_dim, net.value_dim, share.batch,
      share.padded_tokens(kChunk)};
  const Count keys = s.key_heads * s.key_dim, values = s.heads * s.value_dim, cp = t.scenario.cp;
  const Count mixed_width = cp * (2 * keys + values), heads = cp * s.heads;

  const Tensor input = share.enter(x);
  const auto low_rank = [&](const Linear& down, const Linear& up) {
    const Tensor narrow_form = linear(t, t.code.splits_mixers ? x : input, down, "low-rank gate");
    return share.project_in(t.code.splits_mixers ? share.enter(narrow_form) : narrow_form, up, "gate");
  };
  std::vector<Tensor> parts;  // the convolution's input, the gate, the write strength and the decay
  if (by_channel) {
    parts = project_to(t, input, net, share, std::array{mixed_width, heads});
    parts.insert(parts.begin() + 1, low_rank(net.gate_down, net.gate_up));
    parts.push_back(low_rank(net.decay_down, net.decay_up));
  } else {
    parts = project_to(t, input, net, share, std::array{mixed_width, cp * values, heads, heads});
  }
  for (Tensor& part : parts) part = share.to_heads(part, part.width / cp);

  const std::vector<Tensor> qkv =
      split_columns(t, convolve(t, parts[0], net.convolution, true), std::array{keys, keys, values});
  DeltaInputs in{qkv[0], qkv[1], qkv[2]};
  in.strength = function_of_output(t, parts[2], "write strength");
  in.decay = log_decay(t, parts[3], net);
  Tensor y = (fuses_scans(t) ? fused_delta_rule : delta_rule_by_chunk)(t, in, s, by_channel);
  y = normalize_then_gate(t, y, parts[1], net.norm);
  return share.project_out(share.to_sequence(y), net.output);
}

}  // namespace rankcast::graph
