// The MLPs of a rank's routed experts, as grouped matmuls: megatron/core/transformer/moe/experts.py, TEGroupedMLP, and
// transformers/integrations/moe.py, grouped_mm_experts_forward.
#include <array>
#include <span>
#include <utility>

#include "lowering/graph/adapters.hpp"
#include "lowering/graph/eager.hpp"
#include "lowering/graph/experts.hpp"
#include "lowering/graph/layers.hpp"
#include "lowering/graph/linear.hpp"
#include "lowering/graph/recompute.hpp"
#include "lowering/graph/views.hpp"

namespace rankcast::graph {
namespace {

/// Transformer Engine's GroupedLinear has a parameter for each expert, and calls cuBLAS once for each. That binds small
/// experts by the host. PyTorch's grouped matmul is one launch.
Tensor launch_each_expert(Tracer& t, Tensor y, Count experts, bool trained) {
  const Count others = experts - 1;
  if (!t.code.own_dispatcher || others == 0) return y;
  t.builder.host_task(HostTask::expert_launch, others);
  const SlotId slot = y.slot;
  return t.tape.record(std::move(y), {slot}, [&t, others, trained](Step& step) {
    t.builder.host_task(HostTask::expert_launch, trained ? 2 * others : others);
    if (trained) t.builder.host_task(HostTask::gradient_hook, others);
    step.dx[0] = step.take();
  });
}

/// TEGroupedMLP._apply_bias. The routing weights have been applied already, so the bias needs them too. Python does
/// that for each expert, in the weights' type, and joins the parts.
Tensor add_weighted_bias(Tracer& t, const Tensor& rows, const Tensor& bias, const Tensor& weights, Count experts) {
  const Shape wide = rows.shape().as(weights.dtype);
  t.builder.host_task(HostTask::expert_launch, 2 * (experts - 1));
  Tensor y = t.pointwise("weighted bias", wide, {weights, bias});
  y = t.pointwise("expert output", wide, {rows, y});
  y = t.copy("expert output", y, wide.dtype);
  if (wide.dtype != rows.dtype) y = t.copy("expert output", y, rows.dtype);
  return t.tape.record(
      std::move(y), {rows.slot, bias.slot, weights.slot}, [&t, bias, weights, wide, experts](Step& step) {
        t.builder.host_task(HostTask::expert_launch, 4 * (experts - 1));
        const Tensor dy = step.dy[0].dtype == wide.dtype ? step.dy[0] : t.copy("cast gradient", step.dy[0], wide.dtype);
        const auto summed = [&](const Tensor& factor, const Tensor& other) {
          return t.opaque(Pattern::reduction, "summed gradient", factor.shape(),
                          {t.pointwise("factor gradient", wide, {dy, other})});
        };
        if (step.wants(1)) step.dx[1] = summed(bias, weights);
        if (step.wants(2)) step.dx[2] = summed(weights, bias);
        step.dx[0] = t.copy("input gradient", dy, step.dy[0].dtype);
      });
}

Tensor grouped_linear(Tracer& t, const Tensor& rows, ParameterId weight, ParameterId bias, StackedAdapter adapter,
                      MatmulForm form) {
  form.out = t.values_of(weight) / (form.groups * rows.width);
  Tensor stack = expert_weights(t, weight, adapter);
  // torch.autocast does not know grouped_mm, so fp32 rows and weights stay as they are.
  const DType dtype = stack.dtype == rows.dtype ? rows.dtype : t.types.compute;
  const Tensor input = cast(t, rows, dtype);
  if (stack.dtype != dtype) stack = stack.storage ? cast(t, stack, dtype) : matmul_weight(t, weight);
  Tensor y = matmul(t, input, stack, {}, form);
  y = launch_each_expert(t, std::move(y), form.groups, t.weight(weight).tracked());
  return bias == kNone ? y : add_rows_of(t, y, matmul_weight(t, bias), form.name);
}

/// fusions/fused_bias_swiglu.py, WeightedSwiGLUFunction: the activation's kernel multiplies by the routing weights, so
/// no further tensor is saved.
Tensor weighted_activation(Tracer& t, const Tensor& x, const Tensor& weights, const StackedExperts& stacked) {
  Tensor y = activate_experts(t, x, stacked);
  if (!weights) return y;
  const SlotId slot = y.slot;
  return t.tape.record(std::move(y), {slot, weights.slot}, [&t, weights](Step& step) {
    step.dx[1] = t.opaque(Pattern::reduction, "routing weight gradient", weights.shape(), {step.dy[0], weights});
    step.dx[0] = step.take();
  });
}

}  // namespace

Tensor run_stacked_experts(Tracer& t, const ExpertRows& input, const Moe& moe, const Tensor& padding) {
  const StackedExperts& stacked = *moe.stacked;
  MatmulForm form{.name = "expert gate and up projections",
                  .transposed = stacked.transposed,
                  .fp8 = t.types.fp8,
                  .groups = moe.experts / t.layout.ep,
                  .split = input.split};
  // Fp8Padding and Fp8Unpadding copy the rows, to give each expert a multiple of 16 or more.
  const bool aligns = t.types.fp8 && t.code.own_dispatcher && !input.aligned;
  Tensor y = aligns ? permute(t, input.rows, "aligned rows") : input.rows;
  y = grouped_linear(t, y, stacked.gate_up, stacked.gate_up_bias, stacked.gate_up_adapter, form);
  if (padding) y = masked_fill(t, y, padding);

  const bool recomputed = t.scenario.recompute_modules.contains(RecomputedModule::moe_act);
  if (recomputed && stacked.gated) y = narrowed_for_activation(t, y);
  CheckpointWithoutOutput activation(t, recomputed);
  y = activation.run(std::array{y, input.weights}, [&t, &stacked](std::span<const Tensor> saved) {
    return weighted_activation(t, saved[0], saved[1], stacked);
  });
  form.name = "expert output";
  const bool weighs_bias = stacked.down_bias != kNone && input.weights;
  y = grouped_linear(t, y, stacked.down, weighs_bias ? kNone : stacked.down_bias, stacked.down_adapter, form);
  y = activation.discard_until_gradient_of(std::move(y));
  if (weighs_bias) y = add_weighted_bias(t, y, matmul_weight(t, stacked.down_bias), input.weights, form.groups);
  if (aligns) y = permute(t, y, "expert output");
  return padding ? masked_fill(t, y, padding) : y;
}

}  // namespace rankcast::graph
