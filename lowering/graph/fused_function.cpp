#include "lowering/graph/fused_function.hpp"

#include <utility>

namespace rankcast::graph {
namespace {

using Tensors = std::vector<Tensor>;

/// One kernel that reads `inputs` and writes new tensors, which are then appended to `inputs`; none without `shapes`.
void run_stage(Tracer& t, Pattern pattern, Tensors& inputs, const std::vector<Shape>& shapes, const char* name,
               double flops) {
  if (shapes.empty()) return;
  std::vector<Operand> operands(inputs.begin(), inputs.end());
  for (const Shape& shape : shapes) operands.push_back(out(inputs.emplace_back(t.empty(name, shape))));
  t.builder.launch(kernel::Opaque{pattern, flops}, operands);
}

/// The scratch holds the states between chunks, which take about half of the arithmetic.
double scratch_flops(const FusedFunction& function) { return function.scratch.empty() ? 0 : function.flops / 2; }

}  // namespace

Tensor apply_fused(Tracer& t, std::initializer_list<Tensor> inputs, const FusedFunction& function) {
  Tensors kept;
  std::vector<SlotId> slots;
  for (const Tensor& input : inputs) {
    if (!input) continue;
    kept.push_back(input);
    slots.push_back(input.slot);
  }
  run_stage(t, function.pattern, kept, function.saved, "saved by a fused kernel", 0);
  Tensors live = kept;
  run_stage(t, function.pattern, live, function.scratch, "scan scratch", scratch_flops(function));
  run_stage(t, function.pattern, live, {function.output}, function.name, function.flops - scratch_flops(function));
  Tensor y = live.back();
  live.clear();
  t.saved_here();
  t.tape.record({&y, 1}, slots, [&t, kept = std::move(kept), function](Step& step) {
    Tensors read = kept;
    run_stage(t, function.pattern, read, function.scratch, "scan scratch", scratch_flops(function));
    read.push_back(step.dy[0]);
    run_stage(t, function.pattern, read, function.gradient_scratch, "scan scratch", scratch_flops(function));
    std::vector<Shape> shapes;
    for (std::size_t input = 0; input < step.inputs.size(); ++input) {
      if (step.wants(input)) shapes.push_back(kept[input].shape());
    }
    std::size_t gradient = read.size();
    run_stage(t, function.pattern, read, shapes, "input gradient", 2 * function.flops - scratch_flops(function));
    for (std::size_t input = 0; input < step.inputs.size(); ++input) {
      if (step.wants(input)) step.dx[input] = std::move(read[gradient++]);
    }
  });
  return y;
}

}  // namespace rankcast::graph
