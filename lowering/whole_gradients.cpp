#include "lowering/whole_gradients.hpp"

namespace rankcast {

WholeGradients::WholeGradients(Lowering& lowering, std::optional<DType> dtype)
    : builder_(lowering.builder), sums_(lowering.graph.parameters.size()) {
  for (LocalId id = 0; id < std::ssize(sums_); ++id) {
    const LocalParameter& parameter = lowering.graph.parameters[id];
    if (!parameter.trainable) continue;
    const auto module = builder_.within(parameter.module);
    sums_[id] = builder_.declare("gradient", dtype.value_or(parameter.dtype), parameter.elements, Category::gradients);
    trainable_.push_back(id);
  }
}

void WholeGradients::receive(const HookPoint& point, bool first) {
  const Operand& sum = sums_[point.parameter];
  if (first && sum.dtype == point.gradient.dtype) {
    builder_.rename(point.gradient, sum);
    return;
  }
  if (first) {
    builder_.allocate(sum);
    builder_.copy(point.gradient, sum);
  } else {
    builder_.add_into(sum, point.gradient);
  }
  builder_.release(point.gradient);
}

void WholeGradients::release_all() {
  for (const LocalId parameter : trainable_) builder_.release(sums_[parameter]);
}

}  // namespace rankcast
