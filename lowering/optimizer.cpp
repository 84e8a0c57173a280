// torch/optim/adam.py: _single_tensor_adam, _multi_tensor_adam and _fused_adam.
#include "lowering/optimizer.hpp"

#include <algorithm>
#include <vector>

namespace rankcast {
namespace {

/// Launches one multi-tensor operation; `operands_of` lists what it touches of one tensor.
template <class OperandsOf>
void launch_for_each(ProgramBuilder& builder, std::size_t tensors, OperandsOf operands_of) {
  constexpr std::size_t kTensorsInLaunch = 64;
  std::vector<Operand> operands;
  for (std::size_t first = 0; first < tensors; first += kTensorsInLaunch) {
    operands.clear();
    for (std::size_t index = first; index < std::min(tensors, first + kTensorsInLaunch); ++index) {
      for (const Operand& operand : operands_of(index)) operands.push_back(operand);
    }
    builder.launch(kernel::Opaque{}, operands);
  }
}

Operand allocate_beside(ProgramBuilder& builder, const char* name, const Operand& moment) {
  return builder.allocate(name, moment.dtype, moment.elements, Category::temporaries, builder.tier_of(moment));
}

/// Weight decay and both moments, which PyTorch's unfused variants update in place.
void update_moments(ProgramBuilder& builder, std::span<const TensorUpdate> updates) {
  const auto each = [&](auto operands_of) {
    launch_for_each(builder, updates.size(), [&](std::size_t index) { return operands_of(updates[index]); });
  };
  each([](const TensorUpdate& one) { return std::array{inout(one.tensor.weights)}; });
  each([](const TensorUpdate& one) { return std::array{in(one.gradient), inout(one.tensor.first_moment)}; });
  each([](const TensorUpdate& one) { return std::array{inout(one.tensor.second_moment)}; });
  each([](const TensorUpdate& one) { return std::array{in(one.gradient), inout(one.tensor.second_moment)}; });
}

void update_foreach(ProgramBuilder& builder, std::span<const TensorUpdate> updates) {
  update_moments(builder, updates);
  std::vector<Operand> roots;
  for (const TensorUpdate& update : updates) {
    roots.push_back(allocate_beside(builder, "Adam's square roots", update.tensor.second_moment));
  }
  const auto each = [&](auto operands_of) { launch_for_each(builder, updates.size(), operands_of); };
  each([&](std::size_t i) { return std::array{in(updates[i].tensor.second_moment), out(roots[i])}; });
  each([&](std::size_t i) { return std::array{inout(roots[i])}; });  // bias correction
  each([&](std::size_t i) { return std::array{inout(roots[i])}; });  // epsilon
  each([&](std::size_t i) {
    return std::array{in(updates[i].tensor.first_moment), in(roots[i]), inout(updates[i].tensor.weights)};
  });
  for (const Operand& root : roots) builder.release(root);
}

void update_in_loop(ProgramBuilder& builder, std::span<const TensorUpdate> updates) {
  Operand previous;  // Python rebinds the name only once the next denominator exists
  for (const TensorUpdate& update : updates) {
    const OptimizedTensor& tensor = update.tensor;
    update_moments(builder, {&update, 1});
    const Operand root = allocate_beside(builder, "Adam's square roots", tensor.second_moment);
    builder.launch(kernel::Opaque{}, {in(tensor.second_moment), out(root)});
    const Operand denominator = allocate_beside(builder, "Adam's denominator", tensor.second_moment);
    builder.launch(kernel::Opaque{}, {in(root), out(denominator)});
    builder.release(root);
    builder.launch(kernel::Opaque{}, {inout(denominator)});
    if (previous) builder.release(previous);
    builder.launch(kernel::Opaque{}, {in(tensor.first_moment), in(denominator), inout(tensor.weights)});
    previous = denominator;
  }
  if (previous) builder.release(previous);
}

void update_fused(Lowering& lowering, OptimizerKind kind, const TensorUpdate& update, const Operand& clip_factor,
                  float gradient_scale) {
  const Scenario& scenario = lowering.scenario;
  const OptimizedTensor& tensor = update.tensor;
  orthogonalise(lowering, tensor.matrices);
  lowering.builder.launch(
      kernel::OptimizerUpdate{.kind = kind,
                              .lr = static_cast<float>(scenario.lr),
                              .beta1 = static_cast<float>(scenario.beta1),
                              .beta2 = static_cast<float>(scenario.beta2),
                              .weight_decay = tensor.decayed ? static_cast<float>(scenario.weight_decay) : 0,
                              .gradient_scale = gradient_scale},
      {in(update.gradient), in(clip_factor), inout(tensor.weights), inout(tensor.first_moment),
       inout(tensor.second_moment), out(update.rounded_weights)});
}

}  // namespace

OptimizedTensor declare_optimized(Lowering& lowering, const Operand& weights, DType state_dtype, bool decayed,
                                  std::span<const LocalId> members) {
  ProgramBuilder& builder = lowering.builder;
  std::vector<Matrices> matrices = matrices_of(lowering.scenario, lowering.graph, members);
  const OptimizerSpec& chosen = spec_of(lowering.scenario.optimizer);
  const OptimizerSpec& optimizer =
      chosen.whole_matrices && matrices.empty() ? spec_of(OptimizerKind::adamw_fused) : chosen;
  const Tier home = builder.tier_of(weights);
  const Tier tier = home == Tier::pinned || home == Tier::locked ? Tier::pageable : home;
  const MomentShape shape = moment_shape(optimizer, weights.elements.scale, state_dtype);
  const auto declare = [&](const char* name) {
    return builder.declare(name, shape.dtype, shape.elements, Category::optimizer_state, tier);
  };
  OptimizedTensor tensor{.weights = weights, .decayed = decayed, .matrices = std::move(matrices)};
  if (optimizer.moments > 0) tensor.first_moment = declare("first moment");
  if (optimizer.moments > 1) tensor.second_moment = declare("second moment");
  return tensor;
}

OptimizedTensor declare_optimized(Lowering& lowering, const Operand& weights, LocalId parameter) {
  const DType moments = lowering.types.master == DType::fp32 ? lowering.types.moments : weights.dtype;
  return declare_optimized(lowering, weights, moments, lowering.graph.parameters[parameter].decayed, {&parameter, 1});
}

void create_moments(Lowering& lowering, const OptimizedTensor& tensor) {
  for (const Operand& moment : {tensor.first_moment, tensor.second_moment}) {
    if (!moment) continue;
    lowering.builder.allocate(moment);
    lowering.builder.fill(moment);
  }
}

void update_group(Lowering& lowering, OptimizerKind kind, std::span<const TensorUpdate> updates,
                  const Operand& clip_factor, float gradient_scale) {
  ProgramBuilder& builder = lowering.builder;
  const UpdateKernels kernels = spec_of(kind).kernels;
  if (lowering.native() || kernels == UpdateKernels::fused) {
    for (const TensorUpdate& update : updates) update_fused(lowering, kind, update, clip_factor, gradient_scale);
    return;
  }
  if (kernels == UpdateKernels::foreach) {
    update_foreach(builder, updates);
  } else {
    update_in_loop(builder, updates);
  }
  for (const TensorUpdate& update : updates) {
    if (update.rounded_weights) builder.copy(update.tensor.weights, update.rounded_weights);
  }
}

float norm_share(const Lowering& lowering, const LocalParameter& parameter) {
  const Count copies = (parameter.tensor_sharded ? 1 : lowering.scenario.tp) * (parameter.tied_across_stages ? 2 : 1);
  return 1 / static_cast<float>(copies * lowering.pipeline.copies());
}

void reduce_norm_over_model(Lowering& lowering, const Operand& sum_of_squares) {
  lowering.builder.all_reduce(lowering.group(GroupRole::tensor), sum_of_squares);
  lowering.builder.all_reduce(lowering.group(GroupRole::pipeline), sum_of_squares);
}

void sum_partial_gradient(Lowering& lowering, const LocalParameter& parameter, const Operand& gradient) {
  if (parameter.tensor_partial) lowering.builder.all_reduce(lowering.group(GroupRole::tensor), gradient);
  if (parameter.tied_across_stages) lowering.builder.all_reduce(lowering.copy_holders(), gradient);
}

}  // namespace rankcast
