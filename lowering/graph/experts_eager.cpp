// transformers' own experts: integrations/moe.py, and the Experts classes of its modeling files.
#include <utility>
#include <vector>

#include "lowering/graph/eager.hpp"
#include "lowering/graph/experts.hpp"
#include "lowering/graph/layers.hpp"
#include "lowering/graph/linear.hpp"
#include "lowering/graph/views.hpp"
#include "model/routing.hpp"

namespace rankcast::graph {
namespace {

/// grouped_mm_experts_forward: sort the choices by expert, run two grouped matmuls, and sort back.
Tensor sorted_experts(Tracer& t, const Tensor& x, const Routing& routing, const Moe& moe) {
  const Shape choices{DType::int64, routing.chosen.elements};
  const Tensor order = t.opaque(Pattern::sort, "order by expert", choices, {routing.chosen});
  const Tensor sources = t.pointwise("source tokens", choices, {order});
  const Tensor rows = gather(t, x, sources, x.shape().tall(choices.rows), "dispatched tokens");
  const Tensor weights = gather(t, routing.weights, order, choices.as(routing.weights.dtype), "sorted weights");
  const Tensor counts = t.opaque(Pattern::reduction, "tokens for each expert", {DType::int32, moe.experts}, {order});
  t.update(counts);
  const Tensor unused = t.pointwise("unused rows", choices.as(DType::uint8), {order});
  t.update(rows, {unused});

  const Tensor outputs = run_stacked_experts(t, {rows}, moe, unused);
  Tensor y = multiply(t, outputs, weights, "weighted expert output");
  const Tensor inverse = t.opaque(Pattern::indexed, "order by token", choices, {order});
  y = gather(t, y, inverse, y.shape(), "weighted expert output");
  const Tensor sums = reduce_to(t, y, y.shape().tall(x.rows()));
  return cast(t, sums, x.dtype);
}

/// Indexing a stacked weight gives every expert a gradient of the whole stack's size, which autograd then sums.
Tensor one_expert_linear(Tracer& t, const Tensor& x, const Moe& moe, ParameterId weight, ParameterId bias) {
  const auto select = [&](ParameterId parameter) {
    const Tensor stack = t.weight(parameter);
    if (!stack) return Tensor();
    return cast(t, narrow(t, stack, stack.shape().tall(stack.elements.scale / moe.experts)), t.types.compute);
  };
  const Tensor input = cast(t, x, t.types.compute);
  const Tensor matrix = select(weight);
  const Tensor offsets = select(bias);
  return matmul(t, input, matrix, offsets,
                {.out = matrix.elements.scale / x.width, .name = "expert projection", .fp8 = t.types.fp8});
}

/// sum.index_add_(0, index, rows), which saves both.
Tensor add_rows_into(Tracer& t, const Tensor& sum, const Tensor& index, const Tensor& rows) {
  t.update(sum.part(0, rows.shape()), {index, rows}, Pattern::indexed);
  return t.tape.record(sum, {sum.slot, rows.slot}, [&t, index, rows](Step& step) {
    step.dx[1] = t.opaque(Pattern::indexed, "input gradient", rows.shape(), {step.dy[0].part(0, rows.shape()), index});
    step.dx[0] = step.take();
  });
}

/// The eager implementation: the host finds each expert's tokens, and waits to learn how many they are.
Tensor looped_experts(Tracer& t, const Tensor& x, const Routing& routing, const Moe& moe) {
  const StackedExperts& stacked = *moe.stacked;
  const Count choices = routing.chosen.elements.scale;
  const std::vector<Count> rows = routed_rows(t.scenario, moe, x.rows().scale);
  Tensor sum = t.zeros("expert sum", x.shape());
  const Tensor mask = t.opaque(Pattern::indexed, "expert mask", {DType::int64, choices, moe.experts}, {routing.chosen});
  for (const Count count : rows) {
    if (count == 0) continue;
    const Tensor index =
        t.opaque(Pattern::indexed, "expert's tokens", {DType::int64, count, 2}, {mask.slice(0, choices)});
    t.builder.read_back(index.slice(0, 1));
    Tensor y = gather(t, x, index, x.shape().tall(count), "dispatched tokens");
    y = one_expert_linear(t, y, moe, stacked.gate_up, stacked.gate_up_bias);
    y = activate_experts(t, y, stacked);
    y = one_expert_linear(t, y, moe, stacked.down, stacked.down_bias);
    const Tensor weights = gather(t, routing.weights, index, {routing.weights.dtype, count}, "expert's weights");
    y = multiply(t, y, weights, "weighted expert output");
    y = cast(t, y, x.dtype);
    sum = add_rows_into(t, sum, index, y);
  }
  return sum;
}

/// Llama 4: every expert gets every token, scaled by a score that is zero unless it was chosen.
Tensor dense_experts(Tracer& t, const Tensor& x, const Routing& routing, const Moe& moe) {
  const Tensor scores = gather(t, routing.weights, routing.chosen, {x.dtype, x.rows() * moe.experts}, "router scores");
  Tensor y = repeat_heads(t, x, x.elements.scale, moe.experts).reshaped(x.width);
  y = multiply(t, y, scores, "dispatched tokens");
  y = run_stacked_experts(t, {y}, moe);
  return reduce_to(t, y, y.shape().tall(x.rows()));
}

}  // namespace

Tensor transformers_experts(Tracer& t, const Tensor& x, const Routing& routing, const Moe& moe) {
  if (moe.router_kind == RouterKind::sigmoid_dense) return dense_experts(t, x, routing, moe);
  return (t.scenario.experts == ExpertsKind::loop ? looped_experts : sorted_experts)(t, x, routing, moe);
}

}  // namespace rankcast::graph
