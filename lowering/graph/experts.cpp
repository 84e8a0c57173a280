// A mixture of experts: megatron/core/transformer/moe/moe_layer.py, MoELayer.forward, and the sparse blocks of
// transformers' modeling files.
#include "lowering/graph/experts.hpp"

#include <array>
#include <memory>
#include <span>
#include <utility>

#include "lowering/graph/eager.hpp"
#include "lowering/graph/exchange.hpp"
#include "lowering/graph/layers.hpp"
#include "lowering/graph/linear.hpp"
#include "lowering/graph/recompute.hpp"
#include "lowering/graph/views.hpp"
#include "model/dispatchers.hpp"

namespace rankcast::graph {
namespace {

/// The executor has neither library's kernels, so there their tokens travel in an all-to-all.
std::unique_ptr<TokenDispatcher> make_dispatcher(const ExpertCall& call) {
  const bool has_libraries = !call.t.code.native && call.ranks() > 1;
  switch (call.t.scenario.dispatcher) {
    case Dispatcher::allgather:
      return all_gather_dispatcher(call);
    case Dispatcher::deepep:
      return (has_libraries ? deepep_dispatcher : all_to_all_dispatcher)(call);
    case Dispatcher::hybridep:
      return (has_libraries ? hybridep_dispatcher : all_to_all_dispatcher)(call);
    case Dispatcher::alltoall:
      break;
  }
  return all_to_all_dispatcher(call);
}

Tensor dispatched_experts(const ExpertCall& call, const Tensor& x, const Routing& routing) {
  Tracer& t = call.t;
  const Tensor input = cast(t, x, t.types.compute);
  const std::unique_ptr<TokenDispatcher> dispatcher = make_dispatcher(call);
  Tensor output = run_stacked_experts(t, dispatcher->dispatch(input, routing), call.moe);
  return dispatcher->combine(std::move(output), routing);
}

bool uses_dispatcher(const ExpertCall& call) {
  const Tracer& t = call.t;
  const bool fused_and_grouped = t.code.fused && t.scenario.experts == ExpertsKind::grouped;
  return call.ranks() > 1 || t.scenario.moe.capacity_factor || t.code.own_dispatcher || t.code.native ||
         fused_and_grouped;
}

Tensor route_and_run(const ExpertCall& call, const Tensor& x) {
  Tracer& t = call.t;
  const Moe& moe = call.moe;
  const Routing routing = route(t, x, moe);
  const Tensor tokens = moe.latent_down ? linear(t, x, moe.latent_down, "latent tokens") : x;
  Tensor y;
  {
    const ModuleCall experts(t, moe.stacked->module);
    y = uses_dispatcher(call) ? dispatched_experts(call, tokens, routing)
                              : transformers_experts(t, tokens, routing, moe);
  }
  return moe.latent_up ? linear(t, y, moe.latent_up, "expert output") : y;
}

/// The executor's gathers have equal parts, so it brings an expert's shards the same tokens before it routes them.
Tensor run_on_own_tokens(ExpertCall& call, const Tensor& x) {
  Tracer& t = call.t;
  if (!t.code.native || t.scenario.dispatcher == Dispatcher::allgather) {
    call.shards = t.scenario.expert_tp;
    return route_and_run(call, x);
  }
  Tensor y = gather_over(t, x, GroupRole::expert_tensor);
  y = route_and_run(call, y);
  return scatter_sum_over(t, y, GroupRole::expert_tensor);
}

Tensor routed_experts(ExpertCall call, const Tensor& x) {
  Tracer& t = call.t;
  if (!routes_own_tokens(t.scenario)) {
    const Tensor input = enter_tensor_region(t, x);
    return leave_tensor_region(t, route_and_run(call, input));
  }
  if (t.layout.sequence_parallel || t.layout.tp == 1) return run_on_own_tokens(call, x);
  // Tensor-parallel ranks have the same tokens, and take a part each (deepspeed/moe/ep_tp_dispatch.py).
  Tensor y = keep_own_rows(t, x);
  y = run_on_own_tokens(call, y);
  return restore_all_rows(t, y);
}

Tensor gate_shared(Tracer& t, const Tensor& y, const Tensor& x, const Moe& moe) {
  if (!moe.shared_gate) return y;
  Tensor gate = linear_in_16_bits(t, x, moe.shared_gate, "shared expert gate");
  if (t.code.native) {  // a sigmoid is the softmax of its logit and 0
    const Tensor pairs = concatenate_rows(t, std::array{gate, t.zeros("zeros", gate.shape())}, "gate logits");
    gate = swap_axes(t, pairs, 2, x.rows().scale).reshaped(2);
    return mix_natively(t, y, t.zeros("zeros", y.shape()), gate);
  }
  gate = function_of_output(t, gate, "sigmoid");
  return multiply(t, y, gate, "shared expert output");
}

Tensor recomputed_if(Tracer& t, RecomputedModule module, const Tensor& x, const Moe& moe,
                     Tensor (*run)(Tracer&, const Tensor&, const Moe&)) {
  if (!t.scenario.recompute_modules.contains(module)) return run(t, x, moe);
  return checkpoint(t, {&x, 1}, Rerun::whole,
                    [&t, &moe, run](std::span<const Tensor> saved) { return run(t, saved[0], moe); });
}

Tensor shared_experts(Tracer& t, const Tensor& x, const Moe& moe) {
  const Tensor y = feed_forward(t, x, *moe.shared);
  return gate_shared(t, y, x, moe);
}

/// moe/shared_experts.py: the first matmul and the activation run beside dispatch, and the second beside combine.
Tensor overlapped_experts(Tracer& t, const Tensor& x, const Moe& moe) {
  Tensor shared;
  const auto first_half = [&] { shared = mlp_hidden(t, x, *moe.shared); };
  const auto second_half = [&] { shared = row_linear(t, shared, moe.shared->down, "MLP output"); };
  const Tensor routed =
      routed_experts({.t = t, .moe = moe, .beside_dispatch = first_half, .beside_combine = second_half}, x);
  shared = gate_shared(t, shared, x, moe);
  return add(t, routed, shared, "expert sum");
}

Tensor all_experts(Tracer& t, const Tensor& x, const Moe& moe) {
  if (!moe.stacked) return deepspeed_moe_layer(t, x, moe);
  if (!moe.shared) return routed_experts({t, moe}, x);
  if (t.scenario.shared_expert_overlap && t.layout.ep > 1) return overlapped_experts(t, x, moe);
  const auto run_shared = [&] { return recomputed_if(t, RecomputedModule::shared_experts, x, moe, shared_experts); };
  const Tensor before = t.code.own_dispatcher ? run_shared() : Tensor();
  const Tensor routed = routed_experts({t, moe}, x);
  const Tensor shared = before ? before : run_shared();
  return add(t, routed, shared, "expert sum");
}

}  // namespace

Tensor mixture_of_experts(Tracer& t, const Tensor& x, const Moe& moe) {
  const ModuleCall call(t, moe.module);
  return recomputed_if(t, RecomputedModule::moe, x, moe, all_experts);
}

}  // namespace rankcast::graph
