#include "lowering/graph/eager.hpp"

#include <utility>

namespace rankcast::graph {
namespace {

Shape broadcast_shape(const Tracer& t, const Tensor& a, const Tensor& b) {
  const Program& program = t.builder.program();
  const Shape shape = (program.expected(b.elements) > program.expected(a.elements) ? b : a).shape();
  return shape.as(size_of(b.dtype) > size_of(a.dtype) ? b.dtype : a.dtype);
}

void pass_gradient_on(Step& step) {
  for (Tensor& dx : step.dx) dx = step.dy[0];
}

/// y = f(x), whose gradient is one kernel that also reads `saved`.
Tensor with_saved(Tracer& t, Tensor y, const Tensor& x, const Tensor& saved, Pattern pattern = Pattern::pointwise) {
  return t.tape.record(std::move(y), {x.slot}, [&t, saved, pattern](Step& step) {
    step.dx[0] = t.opaque(pattern, "input gradient", step.dy[0].shape(), {step.dy[0], saved});
  });
}

struct Dropped {
  Tensor values, mask;
};

Dropped drop_out(Tracer& t, const Tensor& x, const Shape& shape, const Tensor& residual) {
  Dropped dropped{t.empty("dropout output", shape), t.empty("dropout mask", shape.as(DType::uint8))};
  if (residual) {
    t.builder.launch(kernel::Opaque{}, {x, residual, out(dropped.values), out(dropped.mask)});
  } else {
    t.builder.launch(kernel::Opaque{}, {x, out(dropped.values), out(dropped.mask)});
  }
  return dropped;
}

}  // namespace

Tensor cast(Tracer& t, const Tensor& x, DType dtype) {
  if (!x || x.dtype == dtype) return x;
  return t.tape.record(t.copy(dtype == DType::fp32 ? "fp32 copy" : "16-bit copy", x, dtype), {x.slot},
                       pass_gradient_on);
}

Tensor autocast_to_fp32(Tracer& t, const Tensor& x) {
  return t.types.autocast && !t.code.native && !t.code.compiled ? cast(t, x, DType::fp32) : x;
}

Tensor scale(Tracer& t, const Tensor& x, float factor) {
  return t.tape.record(t.compute(kernel::Copy{factor}, "scaled", x.shape(), {x}), {x.slot}, [&t, factor](Step& step) {
    step.dx[0] = t.compute(kernel::Copy{factor}, "input gradient", step.dy[0].shape(), {step.dy[0]});
  });
}

Tensor shift(Tracer& t, const Tensor& x) {
  return t.tape.record(t.pointwise("shifted", x.shape(), {x}), {x.slot}, pass_gradient_on);
}

Tensor add(Tracer& t, const Tensor& a, const Tensor& b, const char* name) {
  const Kernel kernel = a.elements == b.elements ? Kernel(kernel::Add{}) : kernel::Opaque{};
  return t.tape.record(t.compute(kernel, name, broadcast_shape(t, a, b), {a, b}), {a.slot, b.slot}, pass_gradient_on);
}

Tensor add_rows_of(Tracer& t, const Tensor& x, const Tensor& table, const char* name) {
  return t.tape.record(t.pointwise(name, x.shape(), {x, table}), {x.slot, table.slot}, pass_gradient_on);
}

Tensor multiply(Tracer& t, const Tensor& a, const Tensor& b, const char* name) {
  return t.tape.record(t.pointwise(name, broadcast_shape(t, a, b), {a, b}), {a.slot, b.slot},
                       [&t, left = kept_if(b.tracked(), a), right = kept_if(a.tracked(), b)](Step& step) {
                         const Tensor& dy = step.dy[0];
                         if (step.wants(1)) step.dx[1] = t.pointwise("factor gradient", dy.shape(), {dy, left});
                         if (step.wants(0)) step.dx[0] = t.pointwise("factor gradient", dy.shape(), {dy, right});
                       });
}

Tensor function_of_input(Tracer& t, const Tensor& x, const char* name) {
  return with_saved(t, t.pointwise(name, x.shape(), {x}), x, x);
}

Tensor function_of_output(Tracer& t, const Tensor& x, const char* name) {
  const Tensor y = t.pointwise(name, x.shape(), {x});
  return with_saved(t, y, x, y);
}

Tensor power(Tracer& t, const Tensor& x) {
  return t.tape.record(t.pointwise("power", x.shape(), {x}), {x.slot}, [&t, x](Step& step) {
    const Tensor lower = t.pointwise("lower power", x.shape(), {x});
    const Tensor slope = t.pointwise("slope", x.shape(), {lower});
    step.dx[0] = t.pointwise("input gradient", x.shape(), {step.dy[0], slope});
  });
}

Tensor softcap(Tracer& t, const Tensor& x) {
  Tensor y = scale(t, x);
  y = function_of_output(t, y, "tanh");
  return scale(t, y);
}

Tensor softmax(Tracer& t, const Tensor& x, const char* name) {
  const Tensor y = t.opaque(Pattern::softmax, name, x.shape(), {x});
  return t.tape.record(y, {x.slot}, [&t, y](Step& step) {
    // On CUDA the gradient is first multiplied by the output, in a tensor of its own.
    const Tensor weighted = t.pointwise("weighted gradient", y.shape(), {step.dy[0], y});
    step.dx[0] = t.opaque(Pattern::softmax, "input gradient", y.shape(), {weighted, y});
  });
}

Tensor masked_fill(Tracer& t, const Tensor& x, const Tensor& mask) {
  const auto filled = [&t, mask](const Tensor& source) {
    Tensor result = t.copy("masked", source, source.dtype);
    t.update(result, {mask});
    return result;
  };
  return t.tape.record(filled(x), {x.slot}, [filled](Step& step) { step.dx[0] = filled(step.dy[0]); });
}

Tensor dropout(Tracer& t, const Tensor& x, double probability) {
  if (probability <= 0 || t.code.native || !t.loop.drops_out) return x;
  const Dropped dropped = drop_out(t, x, x.shape(), {});
  return with_saved(t, dropped.values, x, dropped.mask);
}

Tensor dropout_add(Tracer& t, const Tensor& x, const Tensor& residual, double probability) {
  if (probability <= 0 || !t.code.fuses_dropout_add || !t.loop.drops_out) {
    const Tensor dropped = dropout(t, x, probability);
    return add(t, residual, dropped, "residual stream");
  }
  const Dropped dropped = drop_out(t, x, residual.shape(), residual);
  return t.tape.record(dropped.values, {x.slot, residual.slot}, [&t, mask = dropped.mask](Step& step) {
    step.dx[0] = t.pointwise("input gradient", step.dy[0].shape(), {step.dy[0], mask});
    step.dx[1] = step.dy[0];
  });
}

Tensor batched_matmul(Tracer& t, const Tensor& a, const Tensor& b, const kernel::Matmul& form, const char* name) {
  Tensor y = t.compute(form, name, {a.dtype, form.m * form.batch, form.n}, {a, b, {}});
  return t.tape.record(std::move(y), {a.slot, b.slot}, [&t, a, b, form](Step& step) {
    const Tensor& dy = step.dy[0];
    const bool transposed = form.layout == kernel::Transpose::a_bt;
    const auto matmul = [&form](Extent m, Count n, Extent k, kernel::Transpose layout) {
      return kernel::Matmul{.m = m, .n = n, .k = k, .layout = layout, .batch = form.batch};
    };
    if (step.wants(1)) {
      const auto [m, n] = transposed ? std::pair(form.n, form.k.scale) : std::pair(form.k.scale, form.n);
      step.dx[1] = t.compute(matmul(m, n, form.m, kernel::Transpose::at_b), "input gradient", b.shape(),
                             {transposed ? dy : a, transposed ? a : dy, {}});
    }
    if (step.wants(0)) {
      const auto layout = transposed ? kernel::Transpose::a_b : kernel::Transpose::a_bt;
      step.dx[0] = t.compute(matmul(form.m, form.k.scale, form.n, layout), "input gradient", a.shape(), {dy, b, {}});
    }
  });
}

Tensor reduce_to(Tracer& t, const Tensor& x, const Shape& shape) {
  return t.tape.record(
      t.opaque(Pattern::reduction, "reduced", shape, {x}), {x.slot},
      [&t, whole = x.shape()](Step& step) { step.dx[0] = t.pointwise("input gradient", whole, {step.dy[0]}); });
}

Tensor gather(Tracer& t, const Tensor& x, const Tensor& index, const Shape& shape, const char* name) {
  return t.tape.record(t.opaque(Pattern::indexed, name, shape, {x, index}), {x.slot},
                       [&t, index, whole = x.shape()](Step& step) {
                         step.dx[0] = t.zeros("scattered gradient", whole);
                         t.update(step.dx[0], {step.dy[0], index}, Pattern::indexed);
                       });
}

}  // namespace rankcast::graph
