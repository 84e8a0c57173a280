// deepspeed/moe/layer.py, MoE, and sharded_moe.py, MOELayer.forward.
#include <algorithm>
#include <array>
#include <utility>

#include "lowering/graph/eager.hpp"
#include "lowering/graph/exchange.hpp"
#include "lowering/graph/experts.hpp"
#include "lowering/graph/layers.hpp"
#include "lowering/graph/linear.hpp"
#include "lowering/graph/token_exchange.hpp"
#include "lowering/graph/views.hpp"
#include "model/routing.hpp"

namespace rankcast::graph {
namespace {

/// The layer is mlp.moe.deepspeed_moe, which holds gate.wg and experts.deepspeed_experts.N.
ModuleId grandparent_of(const Tracer& t, ModuleId module) {
  return t.model.modules[t.model.modules[module].parent].parent;
}

/// Tensor-parallel ranks hold the same tokens and experts, so DeepSpeed gives each a share of every expert's rows.
bool shares_rows(const Tracer& t) { return t.layout.tp > 1 && !t.layout.sequence_parallel && !t.code.native; }

/// Without dropping, every expert is padded to the largest count in the expert group.
Extent find_capacity(Tracer& t, const Tensor& chosen, const Moe& moe) {
  const MoeSettings& settings = t.scenario.moe;
  const Count tokens = chosen.rows().scale;
  const Count multiple = shares_rows(t) ? t.layout.tp : 1;
  if (settings.drop_tokens) {
    const Count capacity = capacity_of(moe, tokens, settings.capacity_factor.value_or(1));
    return round_up(std::max(capacity, settings.min_capacity), multiple);
  }
  const Tensor counts = assign_slots(t, chosen, {.experts = moe.experts}).counts;
  const Tensor largest = t.compute(kernel::LargestCount{}, "capacity", {DType::int32, 1}, {counts});
  t.builder.all_reduce(t.group(GroupRole::expert), largest, true);
  const Count expected = ceil_div(expected_departures(t, moe, tokens).expected_largest_group, multiple);
  return {multiple, t.builder.read_counts(largest, {expected, expected})};
}

/// index_select on a copy of `x` with a row of zeros appended, which empty and dropped places point to.
Tensor select_padded(Tracer& t, const Tensor& x, const Tensor& index, const char* name) {
  const Tensor padded = concatenate(t, x, {}, x.shape(), "padded rows");
  return gather(t, padded, index, x.shape().tall(index.elements), name);
}

Tensor sparse_encode(Tracer& t, const Tensor& x, const Tensor& slots, Extent rows) {
  if (t.code.native) return permute_tokens(t, x, slots, rows);
  const Tensor sources = t.opaque(Pattern::indexed, "source tokens", {DType::int64, rows}, {slots});
  return select_padded(t, x, sources, "dispatched tokens");
}

Tensor sparse_decode(Tracer& t, const Tensor& rows, const Tensor& slots, const Tensor& weights) {
  if (t.code.native) return unpermute_tokens(t, rows, slots, weights);
  Tensor y = select_padded(t, rows, slots, "routed output");
  y = multiply(t, y, weights, "weighted expert output");
  y = reduce_to(t, y, y.shape().tall(slots.rows()));
  return cast(t, y, rows.dtype);
}

/// The experts run one after another, each on its part of every rank's rows.
Tensor run_separate_experts(Tracer& t, const Tensor& rows, const Moe& moe) {
  const Count ep = t.layout.ep;
  const Count local = moe.experts / ep;
  const ModuleCall call(t, grandparent_of(t, moe.separate.front().module));
  std::vector<Tensor> parts = split_rows(t, t.code.native ? swap_axes(t, rows, ep, local) : rows, local);
  for (Count expert = 0; expert < local; ++expert) {
    parts[expert].strided = !t.code.native && ep > 1 && local > 1;
    parts[expert] = unsplit_feed_forward(t, parts[expert], moe.separate[t.layout.ep_index * local + expert]);
  }
  const Tensor y = concatenate_rows(t, parts, "expert output");
  return t.code.native ? swap_axes(t, y, local, ep) : y;
}

Tensor gated_experts(Tracer& t, const Tensor& x, const Moe& moe) {
  const ModuleCall call(t, grandparent_of(t, moe.router.module));
  const Routing routing = route(t, x, moe);
  const Extent capacity = find_capacity(t, routing.chosen, moe);
  const Tensor slots = t.code.native
                           ? assign_slots(t, routing.chosen, {.experts = moe.experts, .capacity = capacity}).slots
                           : routing.chosen;
  Tensor rows = sparse_encode(t, x, slots, capacity * moe.experts);
  if (shares_rows(t)) rows = keep_own_rows(t, rows);
  const Collective there = token_collective(t, CollectiveKind::all_to_all, GroupRole::expert, TokenLeg::dispatch);
  rows = exchange_values(t, rows, there, rows.rows());
  Tensor outputs = run_separate_experts(t, rows, moe);
  outputs = exchange_values(t, outputs, way_back(there), outputs.rows());
  if (shares_rows(t)) outputs = restore_all_rows(t, outputs);
  return sparse_decode(t, outputs, slots, routing.weights);
}

}  // namespace

Tensor mix_natively(Tracer& t, const Tensor& a, const Tensor& b, const Tensor& logits) {
  const Routing both = route_logits(t, logits, 2, false);
  const Tensor slots = assign_slots(t, both.chosen, {.experts = 2, .capacity = a.rows()}).slots;
  const Tensor first = split_rows(t, permute_tokens(t, a, slots, a.rows() * 2), 2)[0];
  const Tensor second = split_rows(t, permute_tokens(t, b, slots, a.rows() * 2), 2)[1];
  return unpermute_tokens(t, concatenate_rows(t, std::array{first, second}, "outputs to mix"), slots, both.weights);
}

Tensor deepspeed_moe_layer(Tracer& t, const Tensor& x, const Moe& moe) {
  const ModuleCall call(t, t.model.modules[grandparent_of(t, moe.router.module)].parent);
  Tensor routed = gated_experts(t, x, moe);
  if (!moe.shared) return routed;
  const Tensor dense = feed_forward(t, x, *moe.shared);
  const Tensor logits = linear(t, x, moe.shared_gate, "mixing logits");
  if (t.code.native) return mix_natively(t, routed, dense, logits);
  const std::vector<Tensor> shares = split_columns(t, softmax(t, logits), std::array<Count, 2>{1, 1});
  const Tensor first = multiply(t, routed, shares[0]);
  const Tensor second = multiply(t, dense, shares[1]);
  return add(t, first, second, "expert sum");
}

}  // namespace rankcast::graph
