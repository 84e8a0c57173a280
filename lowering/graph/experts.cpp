#include "lowering/graph/experts.hpp"

#include <memory>
#include <utility>

#include "lowering/graph/eager.hpp"
#include "lowering/graph/exchange.hpp"
#include "lowering/graph/layers.hpp"
#include "lowering/graph/linear.hpp"
#include "lowering/graph/token_dispatcher.hpp"

namespace rankcast::graph {
namespace {

/// Under sequence parallelism Megatron routes each rank's own tokens, and gathers only the rows that arrive.
bool gathers_after_exchange(const Tracer& t) { return t.code.own_dispatcher && t.layout.sequence_parallel; }

Tensor local_experts(Tracer& t, const Tensor& rows, const Moe& moe, CountsId split) {
  if (!gathers_after_exchange(t)) return run_stacked_experts(t, rows, moe, split);
  Tensor y = enter_tensor_region(t, rows);
  y = run_stacked_experts(t, y, moe, kNone);
  return leave_tensor_region(t, std::move(y));
}

Tensor dispatched_experts(Tracer& t, const Tensor& x, const Routing& routing, const Moe& moe) {
  const Tensor input = cast(t, x, t.types.compute);
  const std::unique_ptr<TokenDispatcher> dispatcher = all_to_all_dispatcher(t, moe);
  ExpertRows arrived = dispatcher->dispatch(input, routing);
  arrived.rows = local_experts(t, arrived.rows, moe, arrived.split);
  return dispatcher->combine(std::move(arrived.rows), routing);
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

Tensor mixture_of_experts(Tracer& t, const Tensor& x, const Moe& moe) {
  const ModuleCall call(t, moe.module);
  if (!moe.stacked) return deepspeed_moe_layer(t, x, moe);
  Tensor routed = routed_experts(t, x, moe);
  if (!moe.shared) return routed;
  const Tensor shared = shared_experts(t, x, moe);
  return add(t, routed, shared, "expert sum");
}

}  // namespace rankcast::graph
