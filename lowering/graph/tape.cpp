#include "lowering/graph/tape.hpp"

#include <algorithm>
#include <ranges>
#include <set>

namespace rankcast::graph {

Tape::Tape(Recorder& recorder, std::span<const LocalParameter> parameters, std::size_t module_count)
    : recorder_(recorder), parameters_(parameters), depth_(module_count) {
  for (const LocalParameter& parameter : parameters) slots_.push_back({{parameter.dtype, parameter.elements}});
}

Tensor Tape::record(Tensor output, std::initializer_list<SlotId> inputs, Backward backward) {
  record({&output, 1}, {inputs.begin(), inputs.size()}, std::move(backward));
  return output;
}

void Tape::record(std::span<Tensor> outputs, std::span<const SlotId> inputs, Backward backward) {
  if (recording && std::ranges::any_of(inputs, [](SlotId slot) { return slot != kNone; })) {
    push(outputs, inputs, std::move(backward));
    return;
  }
  for (Tensor& output : outputs) output.slot = kNone;
  if (skipped_parameters == nullptr) return;
  for (const SlotId slot : inputs) {
    if (is_parameter(slot)) skipped_parameters->push_back(slot);
  }
}

void Tape::push(std::span<Tensor> outputs, std::span<const SlotId> inputs, Backward backward) {
  nodes_.push_back({.module = recorder_.builder.module(),
                    .first_output = static_cast<SlotId>(slots_.size()),
                    .output_count = static_cast<SlotId>(outputs.size()),
                    .inputs = {inputs.begin(), inputs.end()},
                    .backward = std::move(backward)});
  for (Tensor& output : outputs) output = watch(std::move(output));
  hold(inputs, 1);
}

Tensor Tape::watch(Tensor tensor) {
  tensor.slot = static_cast<SlotId>(slots_.size());
  slots_.push_back({tensor.shape()});
  return tensor;
}

void Tape::hold(std::span<const SlotId> parameters, std::int32_t change) {
  for (const SlotId slot : parameters) {
    if (is_parameter(slot)) slots_[slot].pending_uses += change;
  }
}

Tensor Tape::take_gradient(SlotId slot) { return slot == kNone ? Tensor() : std::exchange(slots_[slot].gradient, {}); }

Tensor Tape::fitted(SlotId slot, Tensor gradient) {
  const Shape shape = slots_[slot].shape;
  if (gradient.elements != shape.rows * shape.width) {
    const bool over_rows = shape.rows * shape.width == Extent(gradient.width);
    const Tensor scratch = over_rows ? recorder_.row_sum_scratch(gradient.shape()) : Tensor();
    gradient = recorder_.opaque(Pattern::reduction, "summed gradient", shape.as(gradient.dtype), {gradient});
  }
  if (gradient.dtype != shape.dtype) gradient = recorder_.copy("cast gradient", gradient, shape.dtype);
  gradient.width = shape.width;
  gradient.slot = kNone;
  return gradient;
}

void Tape::accumulate(SlotId slot, Tensor gradient) {
  if (slot == kNone || !gradient) return;
  gradient = fitted(slot, std::move(gradient));
  Tensor& sum = slots_[slot].gradient;
  if (!sum) {
    sum = std::move(gradient);
  } else if (sum.exclusive() && !sum.viewed) {
    recorder_.builder.add_into(sum, gradient);
  } else {
    sum = recorder_.compute(kernel::Add{}, "accumulated gradient", sum.shape(), {sum, gradient});
  }
}

void Tape::enter(ModuleId module) {
  ++depth_[module];
  recorder_.hook_point(HookPoint::Kind::enter_forward, module);
  nodes_.push_back({module, HookPoint::Kind::exit_backward});
}

void Tape::exit(ModuleId module) {
  --depth_[module];
  recorder_.hook_point(HookPoint::Kind::exit_forward, module);
  const Node& last = nodes_.back();
  if (!last.backward && last.point == HookPoint::Kind::exit_backward) {
    nodes_.pop_back();
  } else {
    nodes_.push_back({module, HookPoint::Kind::enter_backward});
  }
}

void Tape::finish_use(SlotId parameter) {
  Slot& slot = slots_[parameter];
  if (--slot.pending_uses > 0) return;
  slot.handed_over = true;
  recorder_.hand_over(parameter, parameters_[parameter].module, take_gradient(parameter));
}

void Tape::run(Node node) {
  const auto scope = recorder_.builder.within(node.module);
  Step step{node.inputs, {}, std::vector<Tensor>(node.inputs.size())};
  for (SlotId output = 0; output < node.output_count; ++output) {
    step.dy.push_back(take_gradient(node.first_output + output));
  }
  if (step.dy.empty() || !std::ranges::all_of(step.dy, std::logical_not())) node.backward(step);
  step.dy.clear();
  for (std::size_t input = 0; input < node.inputs.size(); ++input) {
    Tensor& gradient = step.dx[input];
    if (gradient && step.wants(input)) gradient = fitted(node.inputs[input], std::move(gradient));
  }
  node.backward = nullptr;
  for (std::size_t input = 0; input < node.inputs.size(); ++input) {
    accumulate(node.inputs[input], std::move(step.dx[input]));
  }
  for (const SlotId input : node.inputs) {
    if (is_parameter(input)) finish_use(input);
  }
}

void Tape::defer(SlotId parameter, std::function<Tensor()> compute) {
  ++slots_[parameter].pending_uses;
  deferred_.push_back({recorder_.builder.module(), parameter, std::move(compute)});
}

/// In the order of the backward pass, as dualpipe/utils.py: WeightGradStore has them.
void Tape::run_deferred() {
  for (Deferred& work : std::exchange(deferred_, {})) {
    const auto scope = recorder_.builder.within(work.module);
    Tensor gradient = work.compute();
    work.compute = nullptr;
    accumulate(work.parameter, std::move(gradient));
    finish_use(work.parameter);
  }
}

std::vector<Backward> Tape::steps() const {
  std::vector<Backward> steps;
  steps.reserve(nodes_.size());
  for (const Node& node : nodes_) steps.push_back(node.backward);
  return steps;
}

std::vector<Backward> Tape::steps_leading_to(SlotId slot) const {
  std::vector<Backward> steps;
  std::set<SlotId> needed{slot};
  for (const Node& node : nodes_ | std::views::reverse) {
    const auto output = needed.lower_bound(node.first_output);
    if (output == needed.end() || *output >= node.first_output + node.output_count) continue;
    needed.insert(node.inputs.begin(), node.inputs.end());
    steps.push_back(node.backward);
  }
  return steps;
}

void Tape::unwind(std::size_t floor) {
  while (nodes_.size() > floor) {
    Node node = std::move(nodes_.back());
    nodes_.pop_back();
    if (node.backward) {
      run(std::move(node));
    } else {
      depth_[node.module] += node.point == HookPoint::Kind::enter_backward ? 1 : -1;
      recorder_.hook_point(node.point, node.module);
    }
  }
}

void Tape::finish_chunk(std::int32_t chunk) {
  for (LocalId id = 0; is_parameter(id); ++id) {
    const LocalParameter& parameter = parameters_[id];
    if (std::exchange(slots_[id].handed_over, false) || parameter.chunk != chunk || !parameter.trainable) continue;
    recorder_.hand_over(id, parameter.module, recorder_.zeros("gradient", slots_[id].shape));
  }
}

}  // namespace rankcast::graph
