#include "lowering/graph/experts.hpp"

#include <utility>

#include "lowering/graph/eager.hpp"
#include "lowering/graph/exchange.hpp"
#include "lowering/graph/layers.hpp"
#include "lowering/graph/linear.hpp"
#include "lowering/graph/views.hpp"

namespace rankcast::graph {
namespace {

Tensor grouped_linear(Tracer& t, const Tensor& rows, ParameterId weight, ParameterId bias, MatmulForm form) {
  form.out = t.values_of(weight) / (form.groups * rows.width);
  const Tensor input = cast(t, rows, t.types.compute);
  const Tensor y = matmul(t, input, matmul_weight(t, weight), {}, form);
  return bias == kNone ? y : add_rows_of(t, y, matmul_weight(t, bias), form.name);
}

/// Under sequence parallelism Megatron routes each rank's own tokens, and gathers only the rows that arrive.
bool gathers_after_exchange(const Tracer& t) { return t.code.own_dispatcher && t.layout.sequence_parallel; }

Tensor local_experts(Tracer& t, const Tensor& rows, const Moe& moe, CountsId split) {
  if (!gathers_after_exchange(t)) return run_stacked_experts(t, rows, moe, split);
  Tensor y = enter_tensor_region(t, rows);
  y = run_stacked_experts(t, y, moe, kNone);
  return leave_tensor_region(t, std::move(y));
}

/// Every expert is padded to capacity, so all sizes are constant.
Tensor padded_experts(Tracer& t, const Tensor& x, const Routing& routing, const Moe& moe) {
  const Count capacity = capacity_of(moe, x.rows().scale, *t.scenario.moe.capacity_factor);
  const Count local = moe.experts / t.layout.ep;
  const Tensor slots = assign_slots(t, routing.chosen, moe.experts, capacity).slots;
  Tensor rows = dispatch(t, x, slots, moe.experts * capacity);
  rows = all_to_all(t, rows, GroupRole::expert);
  rows = swap_axes(t, rows, t.layout.ep, local);
  rows = local_experts(t, rows, moe, kNone);
  rows = swap_axes(t, rows, local, t.layout.ep);
  rows = all_to_all(t, rows, GroupRole::expert);
  return combine(t, rows, slots, routing.weights);
}

Tensor regrouped(Tracer& t, const Tensor& rows, const Tensor& counts, Direction direction) {
  const kernel::Regroup kernel{direction, rows.width, t.layout.ep, counts.elements.scale / t.layout.ep};
  return t.compute(kernel, "regrouped tokens", rows.shape(), {rows, counts});
}

Tensor regroup(Tracer& t, const Tensor& rows, const Tensor& counts, Direction direction) {
  if (counts.elements.scale == t.layout.ep) return rows;
  const Direction back = direction == Direction::forward ? Direction::backward : Direction::forward;
  return t.tape.record(regrouped(t, rows, counts, direction), {rows.slot},
                       [&t, counts, back](Step& step) { step.dx[0] = regrouped(t, step.dy[0], counts, back); });
}

/// The first rank of the expert group has the busiest expert, and the others share what is left.
Counts expected_arrivals(const Tracer& t, const Moe& moe, Count tokens) {
  const Count ep = t.layout.ep;
  const ExpertLoad load(t.scenario, moe, tokens * ep);
  const Count left = tokens * ep * moe.top_k - load.busiest;
  const Count usual_rank = left * (moe.experts / ep) / (moe.experts - 1);
  if (t.layout.ep_index > 0) return {usual_rank, load.usual};
  return {load.busiest + left - usual_rank * (ep - 1), load.busiest};
}

/// The ranks first tell each other how many rows will come, which the host must read.
Tensor experts_across_ranks(Tracer& t, Tensor rows, const Tensor& counts, const Counts& own, const Moe& moe) {
  const Tensor arriving = all_to_all(t, counts, GroupRole::expert);
  const CountsId sent = t.builder.read_counts(counts, own);
  const CountsId received = t.builder.read_counts(arriving, expected_arrivals(t, moe, own.expected_sum / moe.top_k));
  rows = all_to_all(t, rows, sent, received, {1, received});
  rows = regroup(t, rows, arriving, Direction::forward);
  rows = local_experts(t, rows, moe, kNone);
  rows = regroup(t, rows, arriving, Direction::backward);
  return all_to_all(t, rows, received, sent, own.expected_sum);
}

Tensor dropless_experts(Tracer& t, const Tensor& x, const Routing& routing, const Moe& moe) {
  const Count tokens = x.rows().scale;
  const Counts own{tokens * moe.top_k, ExpertLoad(t.scenario, moe, tokens).busiest};
  const Assignment assignment = assign_slots(t, routing.chosen, moe.experts);
  Tensor rows = dispatch(t, x, assignment.slots, own.expected_sum);
  if (t.layout.ep > 1) {
    rows = experts_across_ranks(t, std::move(rows), assignment.counts, own, moe);
  } else {
    // PyTorch's grouped matmul reads the counts on the device.
    const bool host_reads = t.code.native || t.code.own_dispatcher;
    rows = local_experts(t, rows, moe, host_reads ? t.builder.read_counts(assignment.counts, own) : kNone);
  }
  return combine(t, rows, assignment.slots, routing.weights);
}

bool uses_dispatcher(const Tracer& t) {
  const bool fused_and_grouped = t.code.fused && t.scenario.experts == ExpertsKind::grouped;
  return t.layout.ep > 1 || t.scenario.moe.capacity_factor || t.code.own_dispatcher || t.code.native ||
         fused_and_grouped;
}

Tensor routed_experts(Tracer& t, const Tensor& x, const Moe& moe) {
  const bool in_region = !gathers_after_exchange(t);
  const Tensor input = in_region ? enter_tensor_region(t, x) : x;
  const Routing routing = route(t, input, moe);
  const ModuleCall call(t, moe.stacked->module);
  Tensor y = (uses_dispatcher(t) ? dispatched_experts : transformers_experts)(t, input, routing, moe);
  return in_region ? leave_tensor_region(t, std::move(y)) : y;
}

Tensor shared_experts(Tracer& t, const Tensor& x, const Moe& moe) {
  Tensor y = feed_forward(t, x, *moe.shared);
  if (!moe.shared_gate) return y;
  Tensor gate = linear(t, x, moe.shared_gate, "shared expert gate");
  gate = function_of_output(t, gate, "sigmoid");
  return multiply(t, y, gate, "shared expert output");
}

}  // namespace

Tensor run_stacked_experts(Tracer& t, const Tensor& rows, const Moe& moe, CountsId split, const Tensor& padding) {
  const StackedExperts& stacked = *moe.stacked;
  MatmulForm form{.name = "expert gate and up projections",
                  .transposed = stacked.transposed,
                  .fp8 = t.types.fp8,
                  .groups = moe.experts / t.layout.ep,
                  .split = split};
  Tensor y = grouped_linear(t, rows, stacked.gate_up, stacked.gate_up_bias, form);
  if (padding) y = masked_fill(t, y, padding);
  y = activate_packed(t, y, stacked.activation);
  form.name = "expert output";
  y = grouped_linear(t, y, stacked.down, stacked.down_bias, form);
  return padding ? masked_fill(t, y, padding) : y;
}

Tensor dispatched_experts(Tracer& t, const Tensor& x, const Routing& routing, const Moe& moe) {
  const Tensor input = cast(t, x, t.types.compute);
  return (t.scenario.moe.capacity_factor ? padded_experts : dropless_experts)(t, input, routing, moe);
}

Tensor mixture_of_experts(Tracer& t, const Tensor& x, const Moe& moe) {
  const ModuleCall call(t, moe.module);
  if (!moe.stacked) return deepspeed_moe_layer(t, x, moe);
  Tensor routed = routed_experts(t, x, moe);
  if (!moe.shared) return routed;
  const Tensor shared = shared_experts(t, x, moe);
  return add(t, routed, shared, "expert sum");
}

}  // namespace rankcast::graph
