#include "lowering/graph/routing.hpp"

#include <algorithm>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

#include "model/routing.hpp"

namespace rankcast::graph {
namespace {

/// By expert, of `sources` ranks that each drop what exceeds the capacity.
std::vector<Count> kept_rows(const Scenario& job, const Moe& moe, Count tokens, Count sources) {
  std::vector<Count> rows = routed_rows(job, moe, tokens * sources);
  if (const auto limit = capacity_limit(job)) {
    for (Count& count : rows) count = std::min(count, capacity_of(moe, tokens, *limit) * sources);
  }
  return rows;
}

Counts counts_of(std::span<const Count> rows) {
  return {std::accumulate(rows.begin(), rows.end(), Count{0}), std::ranges::max(rows)};
}

}  // namespace

Assignment assign_slots(Tracer& t, const Tensor& chosen, kernel::AssignSlots how) {
  how.top_k = chosen.width;
  Assignment assignment{t.empty("token slots", chosen.shape().as(DType::int32)),
                        t.empty("tokens for each expert", {DType::int32, how.experts})};
  t.builder.launch(how, {chosen, out(assignment.slots), out(assignment.counts)});
  return assignment;
}

Tensor permute_tokens(Tracer& t, const Tensor& x, const Tensor& slots, Extent rows) {
  Tensor y = t.compute(kernel::Dispatch{x.width, slots.width}, "dispatched tokens", x.shape().tall(rows), {x, slots});
  return t.tape.record(std::move(y), {x.slot}, [&t, slots, shape = x.shape()](Step& step) {
    step.dx[0] = t.compute(kernel::Combine{Direction::forward, shape.width, slots.width}, "input gradient", shape,
                           {step.dy[0], slots, {}});
  });
}

Tensor unpermute_tokens(Tracer& t, const Tensor& rows, const Tensor& slots, const Tensor& weights) {
  kernel::Combine kernel{Direction::forward, rows.width, slots.width};
  Tensor y = t.compute(kernel, "combined experts", rows.shape().tall(slots.rows()), {rows, slots, weights});
  kernel.direction = Direction::backward;
  return t.tape.record(std::move(y), {rows.slot, weights.slot},
                       [&t, kernel, saved = kept_if(static_cast<bool>(weights), rows), shape = rows.shape(), slots,
                        weights](Step& step) {
                         const Tensor& dy = step.dy[0];
                         if (!weights) {
                           step.dx[0] = t.compute(kernel::Dispatch{kernel.width, kernel.top_k}, "input gradient", shape,
                                                  {dy, slots});
                           return;
                         }
                         step.dx[0] = t.empty("input gradient", shape);
                         step.dx[1] = t.empty("routing weight gradient", weights.shape());
                         t.builder.launch(kernel, {dy, saved, slots, weights, out(step.dx[0]), out(step.dx[1])});
                       });
}

Tensor reorder_weights(Tracer& t, const Tensor& weights, const Shape& shape) {
  Tensor y = t.opaque(Pattern::indexed, "sorted weights", shape, {weights});
  return t.tape.record(std::move(y), {weights.slot}, [&t, whole = weights.shape()](Step& step) {
    step.dx[0] = t.opaque(Pattern::indexed, "routing weight gradient", whole, {step.dy[0]});
  });
}

Counts expected_departures(const Tracer& t, const Moe& moe, Count tokens) {
  return counts_of(kept_rows(t.scenario, moe, tokens, 1));
}

Counts expected_arrivals(const Tracer& t, const Moe& moe, Count tokens) {
  const std::vector<Count> rows = kept_rows(t.scenario, moe, tokens, t.layout.ep);
  const Count local = moe.experts / t.layout.ep;
  const auto at_rank = [&](Count index) { return counts_of(std::span(rows).subspan(index * local, local)); };
  Counts counts = at_rank(t.layout.ep_index);
  for (Count index = 0; t.placement.busiest() && index < t.layout.ep; ++index) {
    if (const Counts other = at_rank(index); other.expected_sum > counts.expected_sum) counts = other;
  }
  return counts;
}

}  // namespace rankcast::graph
