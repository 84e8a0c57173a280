#include "lowering/graph/routing.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace rankcast::graph {

Assignment assign_slots(Tracer& t, const Tensor& chosen, Count experts, Extent capacity) {
  Assignment assignment{t.empty("token slots", chosen.shape().as(DType::int32)),
                        t.empty("tokens for each expert", {DType::int32, experts})};
  t.builder.launch(kernel::AssignSlots{experts, chosen.width, capacity},
                   {chosen, out(assignment.slots), out(assignment.counts)});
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
  return t.tape.record(
      std::move(y), {rows.slot, weights.slot},
      [&t, kernel, saved = kept_if(!t.code.weighs_in_experts, rows), shape = rows.shape(), slots, weights](Step& step) {
        const Tensor& dy = step.dy[0];
        if (!saved) {
          step.dx[0] = t.compute(kernel::Dispatch{kernel.width, kernel.top_k}, "input gradient", shape, {dy, slots});
          step.dx[1] = t.opaque(Pattern::indexed, "routing weight gradient", weights.shape(), {slots});
          return;
        }
        step.dx[0] = t.empty("input gradient", shape);
        step.dx[1] = t.empty("routing weight gradient", weights.shape());
        t.builder.launch(kernel, {dy, saved, slots, weights, out(step.dx[0]), out(step.dx[1])});
      });
}

ExpertLoad::ExpertLoad(const Scenario& scenario, const Moe& moe, Count tokens) {
  const Count rows = tokens * moe.top_k;
  const double mean = static_cast<double>(rows) / static_cast<double>(moe.experts);
  busiest = std::min(tokens, static_cast<Count>(std::ceil(scenario.routing_skew * mean)));
  usual = moe.experts > 1 ? (rows - busiest) / (moe.experts - 1) : 0;
}

Count capacity_of(const Moe& moe, Count tokens, double factor) {
  return static_cast<Count>(
      std::ceil(static_cast<double>(tokens * moe.top_k) / static_cast<double>(moe.experts) * factor));
}

}  // namespace rankcast::graph
