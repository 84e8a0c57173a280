#include "lowering/adafactor.hpp"

#include <utility>

namespace rankcast {
namespace {

/// A Python name, which keeps its tensor from one turn of the loop until it is bound again.
class BoundName {
 public:
  explicit BoundName(ProgramBuilder& builder) : builder_(builder) {}

  Operand bind(const Operand& tensor = {}) {
    if (const Operand previous = std::exchange(tensor_, tensor)) builder_.release(previous);
    return tensor;
  }

 private:
  ProgramBuilder& builder_;
  Operand tensor_;
};

}  // namespace

Count adafactor_statistics(std::span<const Count> shape, Count elements) {
  if (shape.size() < 2) return elements;
  const Count columns = shape.back(), matrix = columns * shape[shape.size() - 2];
  return ceil_div(elements, columns) + ceil_div(elements, matrix) * columns;
}

void update_adafactor(ProgramBuilder& builder, std::span<const TensorUpdate> updates) {
  constexpr kernel::Opaque kReduction{kernel::Opaque::Pattern::reduction};
  BoundName wide_gradient(builder), wide_weights(builder), step(builder);
  for (const auto& [tensor, given, rounded_weights] : updates) {
    const Operand &held = tensor.weights, &statistics = tensor.first_moment;
    const auto made_from = [&](const char* name, const Operand& source) {
      const Operand made =
          builder.allocate(name, DType::fp32, held.elements, Category::temporaries, builder.tier_of(held));
      builder.launch(kernel::Opaque{}, {in(source), out(made)});
      return made;
    };
    const auto widened = [&](BoundName& name, const Operand& narrow) {
      name.bind();
      return narrow.dtype == DType::fp32 ? narrow : name.bind(made_from("Adafactor's fp32 copy", narrow));
    };
    const Operand gradient = widened(wide_gradient, given);
    const Operand weights = widened(wide_weights, held);
    builder.launch(kReduction, {in(weights)});

    const Operand squares = made_from("squared gradient", gradient);
    const Operand shifted = made_from("squared gradient", squares);
    builder.release(squares);
    step.bind(shifted);
    const bool factored = statistics.elements != held.elements;
    for (int axis = 0; axis < (factored ? 2 : 1); ++axis)
      builder.launch(factored ? kReduction : kernel::Opaque{}, {in(shifted), inout(statistics)});
    const Operand update = step.bind(made_from("Adafactor's update", statistics));
    builder.launch(kernel::Opaque{}, {in(gradient), inout(update)});
    builder.launch(kReduction, {in(update)});
    builder.launch(kernel::Opaque{}, {inout(update)});  // the clip
    builder.launch(kernel::Opaque{}, {inout(update)});  // the learning rate

    const Operand negated = made_from("Adafactor's update", update);
    builder.launch(kernel::Opaque{}, {in(negated), inout(weights)});
    builder.release(negated);
    if (held.dtype != DType::fp32) builder.copy(weights, held);
    if (rounded_weights) builder.copy(weights, rounded_weights);
  }
  for (BoundName* name : {&wide_gradient, &wide_weights, &step}) name->bind();
}

}  // namespace rankcast
