// transformers' own experts: integrations/moe.py, and the Experts classes of its modeling files.
#include <utility>
#include <vector>

#include "lowering/graph/adapters.hpp"
#include "lowering/graph/eager.hpp"
#include "lowering/graph/experts.hpp"
#include "lowering/graph/layers.hpp"
#include "lowering/graph/linear.hpp"
#include "lowering/graph/views.hpp"
#include "model/routing.hpp"

namespace rankcast::graph {
namespace {

/// Of each run of `choices` rows. The gradient of a sum is a view, which takes no memory.
Tensor weighted_sum(Tracer& t, const Tensor& rows, const Tensor& weights, Count choices) {
  const Shape products = rows.shape().as(size_of(weights.dtype) > size_of(rows.dtype) ? weights.dtype : rows.dtype);
  const Tensor sums = t.opaque(Pattern::reduction, "expert sum", products.tall(rows.rows().scale / choices),
                               {t.pointwise("weighted expert output", products, {rows, weights})});
  return cast(t,
              t.tape.record(sums, {rows.slot, weights.slot},
                            [&t, saved = kept_if(weights.tracked(), rows), weights, products](Step& step) {
                              if (step.wants(1))
                                step.dx[1] = t.pointwise("factor gradient", products, {step.dy[0], saved});
                              if (step.wants(0))
                                step.dx[0] = t.pointwise("factor gradient", products, {step.dy[0], weights});
                            }),
              rows.dtype);
}

/// _unsort and _weighted_sum: index_copy saves its source, and the products are made 256 MiB at a time.
Tensor unsort_then_weigh(Tracer& t, const Tensor& outputs, const Tensor& order, const Routing& routing, Extent tokens) {
  constexpr Bytes kChunkBytes = 256 * kMiB;
  const Tensor rows =
      t.tape.record(t.opaque(Pattern::indexed, "expert output", outputs.shape(), {outputs, order}), {outputs.slot},
                    [&t, outputs, order](Step& step) {
                      step.dx[0] = t.opaque(Pattern::indexed, "input gradient", outputs.shape(), {step.dy[0], order});
                    });
  const Count choices = rows.rows().scale / tokens.scale;
  const auto weigh = [&](const Tensor& part, const Tensor& weights) { return weighted_sum(t, part, weights, choices); };
  const Bytes bytes = rows.elements.scale * std::max(size_of(rows.dtype), size_of(routing.weights.dtype));
  const Count chunks = std::min(ceil_div(bytes, kChunkBytes), tokens.scale);
  if (chunks == 1 || !t.tape.recording) return weigh(rows, routing.weights);
  std::vector<Tensor> parts = split_rows(t, rows.reshaped(choices * rows.width), chunks);
  const std::vector<Tensor> weights = split_rows(t, routing.weights.reshaped(choices), chunks);
  for (std::size_t index = 0; index < parts.size(); ++index)
    parts[index] = weigh(parts[index].reshaped(rows.width), weights[index]);
  return concatenate_rows(t, parts, "expert sum");
}

/// grouped_mm_experts_forward: sort the choices by expert, run two grouped matmuls, and sort back.
Tensor sorted_experts(Tracer& t, const Tensor& x, const Routing& routing, const Moe& moe) {
  const Shape choices{DType::int64, routing.chosen.elements};
  const Tensor order = t.opaque(Pattern::sort, "order by expert", choices, {routing.chosen});
  const Tensor sources = t.pointwise("source tokens", choices, {order});
  const Tensor rows = gather(t, x, sources, x.shape().tall(choices.rows), "dispatched tokens");
  const Tensor counts = t.opaque(Pattern::reduction, "tokens for each expert", {DType::int32, moe.experts}, {order});
  t.update(counts);
  if (t.code.unsorts_by_copy)
    return cast(t, unsort_then_weigh(t, run_stacked_experts(t, {rows}, moe), order, routing, x.rows()), x.dtype);
  const Tensor weights = gather(t, routing.weights, order, choices.as(routing.weights.dtype), "sorted weights");
  const Tensor unused = t.pointwise("unused rows", choices.as(DType::uint8), {order});
  t.update(rows, {unused});

  const Tensor outputs = run_stacked_experts(t, {rows}, moe, unused);
  Tensor y = multiply(t, outputs, weights, "weighted expert output");
  const Tensor inverse = t.opaque(Pattern::indexed, "order by token", choices, {order});
  y = gather(t, y, inverse, y.shape(), "weighted expert output");
  const Tensor sums = reduce_to(t, y, y.shape().tall(x.rows()));
  return cast(t, sums, x.dtype);
}

/// One projection of all experts, as a loop over them reads it.
class LoopedProjection {
 public:
  LoopedProjection(Tracer& t, const Moe& moe, ParameterId weight, ParameterId bias, StackedAdapter adapter)
      : t_(t), experts_(moe.experts), values_(t.values_of(weight) / moe.experts), bias_(t.weight(bias)) {
    if (!t.code.separate_experts || moe.stacked->transposed) {
      stack_ = expert_weights(t, weight, adapter);
      return;
    }
    stack_ = t.weight(weight);
    if (stack_.tracked()) matrices_ = split_rows(t, stack_, experts_);
    if (!adapter || t.reference) return;
    adapter_inputs_ = split_rows(t, t.weight(adapter.a), experts_);
    adapter_outputs_ = split_rows(t, t.weight(adapter.b), experts_);
  }

  Tensor operator()(const Tensor& x, std::size_t expert) const {
    const Tensor input = cast(t_, x, t_.types.compute);
    const Tensor matrix = readable(matrices_.empty() ? one_of(stack_) : matrices_[expert]);
    const Tensor offsets = bias_ ? readable(one_of(bias_)) : Tensor();
    const Tensor y = matmul(t_, input, matrix, offsets,
                            {.out = values_ / x.width, .name = "expert projection", .fp8 = t_.types.fp8});
    return adapter_inputs_.empty() ? y
                                   : add_expert_adapter(t_, x, y, adapter_inputs_[expert], adapter_outputs_[expert]);
  }

 private:
  /// Indexing a stack gives every expert a gradient of the whole stack's size, which autograd then sums.
  [[nodiscard]] Tensor one_of(const Tensor& stack) const {
    return narrow(t_, stack, stack.shape().tall(stack.elements.scale / experts_));
  }
  [[nodiscard]] Tensor readable(const Tensor& weight) const {
    return weight.dtype == DType::uint8 ? weight : cast(t_, weight, t_.types.compute);
  }

  Tracer& t_;
  Count experts_, values_;
  Tensor stack_, bias_;
  std::vector<Tensor> matrices_, adapter_inputs_, adapter_outputs_;  // of experts that are linear layers of their own
};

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
  const LoopedProjection gate_up(t, moe, stacked.gate_up, stacked.gate_up_bias, stacked.gate_up_adapter);
  const LoopedProjection down(t, moe, stacked.down, stacked.down_bias, stacked.down_adapter);
  for (std::size_t expert = 0; expert < rows.size(); ++expert) {
    const Count count = rows[expert];
    if (count == 0) continue;
    const Tensor index =
        t.opaque(Pattern::indexed, "expert's tokens", {DType::int64, count, 2}, {mask.slice(0, choices)});
    t.builder.read_back(index.slice(0, 1));
    Tensor y = gather(t, x, index, x.shape().tall(count), "dispatched tokens");
    y = gate_up(y, expert);
    y = activate_experts(t, y, stacked);
    y = down(y, expert);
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
  y = run_stacked_experts(t, {cast(t, y, t.types.compute)}, moe);  // by torch.bmm, which autocast narrows
  return reduce_to(t, y, y.shape().tall(x.rows()));
}

}  // namespace

Tensor transformers_experts(Tracer& t, const Tensor& x, const Routing& routing, const Moe& moe) {
  if (moe.router_kind == RouterKind::sigmoid_dense) return dense_experts(t, x, routing, moe);
  return (t.scenario.experts == ExpertsKind::loop ? looped_experts : sorted_experts)(t, x, routing, moe);
}

}  // namespace rankcast::graph
