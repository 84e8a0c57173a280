// Routers: from a token to its experts and their weights.
#include <algorithm>
#include <utility>

#include "lowering/graph/eager.hpp"
#include "lowering/graph/linear.hpp"
#include "lowering/graph/routing.hpp"

namespace rankcast::graph {
namespace {

Routing take_top_k(Tracer& t, const Tensor& scores, const Tensor& ranked_by, Count top_k) {
  const Shape shape = scores.shape().wide(top_k);
  const Tensor chosen = t.opaque(Pattern::sort, "chosen experts", shape.as(DType::int64), {ranked_by});
  return {chosen, gather(t, scores, chosen, shape, "routing weights")};
}

Tensor divide_by_row_sums(Tracer& t, const Tensor& weights) {
  const Tensor sums = reduce_to(t, weights, weights.shape().wide(1));
  return multiply(t, weights, sums, "routing weights");
}

/// DeepSeek-V3 ranks experts by a biased score, within the best groups.
Tensor scores_within_best_groups(Tracer& t, const Tensor& scores) {
  const Tensor biased = t.pointwise("biased scores", scores.shape(), {scores});
  const Tensor group_scores = t.opaque(Pattern::sort, "group scores", scores.shape().wide(1), {biased});
  const Tensor groups = t.opaque(Pattern::sort, "best groups", group_scores.shape(), {group_scores});
  const Tensor mask = t.opaque(Pattern::indexed, "group mask", scores.shape().as(DType::uint8), {groups});
  return t.pointwise("masked scores", scores.shape(), {biased, mask});
}

/// A reentrant checkpoint, which DeepSpeed's pipeline engine always has, frees all that it recomputed.
void store_auxiliary_loss(Tracer& t, const Tensor& gates, const Moe& moe) {
  if (t.scenario.recompute != Recompute::full || t.scenario.pp > 1 || t.scenario.reentrant_checkpoint || t.reference)
    return;
  if (t.tape.recording) {
    t.auxiliary_losses.store(moe.module, t.tape.steps_leading_to(gates.slot));
  } else {
    t.auxiliary_losses.replace(t, moe.module);
  }
}

/// Each of DeepSpeed's choices builds int64 masks and running counts over tokens and experts, and saves one mask.
Routing deepspeed_gating(Tracer& t, const Tensor& logits, const Moe& moe) {
  const Tensor gates = softmax(t, logits, "router probabilities");
  store_auxiliary_loss(t, gates, moe);
  const Shape mask_shape = gates.shape().as(DType::int64);
  Tensor chosen;
  Tensor picked;
  for (Count choice = 0; choice < std::min<Count>(moe.top_k, 2); ++choice) {
    chosen = t.opaque(Pattern::reduction, "chosen experts", mask_shape.wide(moe.top_k), {gates});
    const Tensor mask = t.zeros("expert mask", mask_shape);
    t.update(mask, {chosen}, Pattern::indexed);
    const Tensor places = t.opaque(Pattern::sort, "places in expert", mask_shape, {mask});
    const Tensor fits = t.pointwise("within capacity", mask_shape.as(DType::uint8), {places});
    t.update(mask, {fits});
    t.update(places, {mask});
    t.update(chosen, {places}, Pattern::reduction);
    const Tensor weights = multiply(t, gates, mask);
    picked = picked ? add(t, picked, weights) : weights;
  }
  const Tensor weights = reduce_to(t, picked, gates.shape().wide(moe.top_k));
  return {chosen, moe.top_k > 1 ? divide_by_row_sums(t, weights) : weights};
}

Routing eager_routing(Tracer& t, const Tensor& logits, const Moe& moe) {
  Routing routing;
  switch (moe.router_kind) {
    case RouterKind::deepspeed:
      return deepspeed_gating(t, logits, moe);
    case RouterKind::top_k_softmax:
    case RouterKind::sigmoid_dense:
      routing = take_top_k(t, logits, logits, moe.top_k);
      routing.weights = softmax(t, routing.weights, "routing weights");
      return routing;
    case RouterKind::grouped_sigmoid: {
      const Tensor scores = function_of_output(t, logits, "router scores");
      routing = take_top_k(t, scores, scores_within_best_groups(t, scores), moe.top_k);
      break;
    }
    case RouterKind::softmax_top_k: {
      Tensor scores = cast(t, logits, DType::fp32);
      scores = softmax(t, scores, "router probabilities");
      routing = take_top_k(t, scores, scores, moe.top_k);
      break;
    }
  }
  if (moe.normalize_top_k) routing.weights = divide_by_row_sums(t, routing.weights);
  if (!moe.fp32_weights) routing.weights = cast(t, routing.weights, logits.dtype);
  return routing;
}

/// megatron/core/transformer/moe/moe_utils.py: the choices as a mask over all experts.
Tensor routing_map(Tracer& t, const Tensor& chosen, const Shape& scores) {
  Tensor map = t.zeros("routing map", scores);
  map = t.copy("routing map", map, DType::int32);
  map = t.opaque(Pattern::indexed, "routing map", map.shape(), {map, chosen});
  return t.copy("routing map", map, DType::uint8);
}

/// moe/router.py, _apply_aux_loss. It scores and chooses once more, and its gradient enters beside the weights'.
Tensor attach_balance_loss(Tracer& t, const Tensor& weights, const Tensor& logits) {
  Tensor scores = cast(t, logits, DType::fp32);
  scores = softmax(t, scores, "balance scores");
  const Tensor best = t.opaque(Pattern::sort, "chosen experts", weights.shape().as(DType::int64), {scores});
  const Tensor map = routing_map(t, best, logits.shape());
  const Tensor counts = t.opaque(Pattern::reduction, "tokens for each expert", scores.shape().tall(1), {map});
  if (t.layout.sequence_parallel) t.builder.all_reduce(t.group(GroupRole::tensor), counts);
  Tensor loss = reduce_to(t, scores, counts.shape());
  loss = multiply(t, loss, counts);
  loss = reduce_to(t, loss, loss.shape().wide(1));
  loss = scale(t, loss);
  t.update(t.pointwise("logged balance loss", loss.shape(), {loss}));
  return t.tape.record(weights, {weights.slot, loss.slot}, [&t, shape = loss.shape()](Step& step) {
    step.dx[1] = t.zeros("balance loss gradient", shape);
    t.update(step.dx[1]);
    step.dx[0] = step.take();
  });
}

/// TopKRouter.routing without --moe-router-fusion. Its many small kernels cost the host more than the GPU.
Routing megatron_routing(Tracer& t, const Tensor& logits, const Moe& moe) {
  Routing routing = eager_routing(t, logits, moe);
  t.update(t.zeros("routing weights of all experts", logits.shape()), {routing.chosen, routing.weights},
           Pattern::indexed);
  routing_map(t, routing.chosen, logits.shape());
  if (t.tape.recording) routing.weights = attach_balance_loss(t, routing.weights, logits);
  return routing;
}

}  // namespace

Routing route_logits(Tracer& t, const Tensor& logits, Count top_k, bool normalize) {
  kernel::Route kernel{Direction::forward, logits.width, top_k, normalize};
  const Shape shape{DType::fp32, logits.rows(), top_k};
  const Tensor probabilities = t.empty("router probabilities", shape.wide(logits.width));
  const Tensor chosen = t.empty("chosen experts", shape.as(DType::int32));
  Tensor weights = t.empty("routing weights", shape);
  t.builder.launch(kernel, {logits, out(probabilities), out(chosen), out(weights)});
  kernel.direction = Direction::backward;
  return {chosen, t.tape.record(std::move(weights), {logits.slot},
                                [&t, kernel, probabilities, chosen, whole = logits.shape()](Step& step) {
                                  step.dx[0] =
                                      t.compute(kernel, "logit gradient", whole, {step.dy[0], probabilities, chosen});
                                })};
}

Routing route(Tracer& t, const Tensor& x, const Moe& moe) {
  const ModuleCall call(t, moe.router.module);
  const bool deepspeed = moe.router_kind == RouterKind::deepspeed;
  const bool in_fp32 =
      deepspeed || moe.fp32_router || t.code.widens_any_router || moe.router_kind == RouterKind::grouped_sigmoid;
  const Tensor logits =
      (in_fp32 && t.code.widens_router ? linear_in_fp32 : linear_in_16_bits)(t, x, moe.router, "router logits");
  if (t.code.own_dispatcher) return megatron_routing(t, logits, moe);
  if (!t.code.native) return eager_routing(t, logits, moe);
  return route_logits(t, logits, moe.top_k, deepspeed ? moe.top_k > 1 : moe.normalize_top_k);
}

}  // namespace rankcast::graph
