#include "lowering/graph/views.hpp"

#include <algorithm>
#include <utility>

namespace rankcast::graph {
namespace {

/// Copies `run` elements of each row.
kernel::StridedCopy column_copy(Count rows, Count from_width, Count to_width, Count run) {
  return {{rows, 1, 1}, {from_width, 0, 0}, {to_width, 0, 0}, run};
}

Tensor from_column(const Tensor& tensor, Count column) {
  return tensor.part(column, {tensor.dtype, tensor.elements.scale - column});
}

/// torch.cat is one kernel, whatever the number of parts.
void join_opaquely(Tracer& t, std::span<const Tensor> parts, const Tensor& whole) {
  std::vector<Operand> operands;
  for (const Tensor& part : parts) {
    if (part) operands.push_back(part);
  }
  operands.push_back(out(whole));
  t.builder.launch(kernel::Opaque{}, operands);
}

Tensor join_columns(Tracer& t, std::span<const Tensor> parts, const Shape& shape) {
  Tensor whole = t.empty("joined gradient", shape);
  if (!t.code.native) {
    join_opaquely(t, parts, whole);
    return whole;
  }
  Count column = 0;
  for (const Tensor& part : parts) {
    t.builder.launch(column_copy(shape.rows.scale, part.width, shape.width, part.width),
                     {part, out(from_column(whole, column))});
    column += part.width;
  }
  return whole;
}

/// An absent part stands for zeros of the size that split_rows gave it.
Tensor join_rows(Tracer& t, std::span<const Tensor> parts, const Shape& shape, const char* name) {
  Tensor whole = t.empty(name, shape);
  if (!t.code.native) {
    join_opaquely(t, parts, whole);
    return whole;
  }
  const Count usual = ceil_div(shape.rows.scale, std::ssize(parts)) * shape.width;
  Count first = 0;
  for (const Tensor& part : parts) {
    const Count size = part ? part.elements.scale : std::min(usual, whole.elements.scale - first);
    if (part) {
      t.builder.copy(part, whole.slice(first, size));
    } else {
      t.builder.fill(whole.slice(first, size));
    }
    first += size;
  }
  return whole;
}

Tensor swapped(Tracer& t, const Tensor& x, Count outer, Count inner) {
  const Count run = x.elements.scale / (outer * inner);
  if (x.elements.counts == kNone) {
    return t.compute(kernel::StridedCopy{{outer, inner, 1}, {inner * run, run, 0}, {run, outer * run, 0}, run},
                     "reordered", x.shape(), {x});
  }
  if (!t.code.native) return t.copy("reordered", x, x.dtype);
  // Strides are constants, so runs whose length is known only at run time go one by one.
  Tensor y = t.empty("reordered", x.shape());
  for (Count from = 0; from < outer * inner; ++from) {
    t.builder.copy(x.slice(from * run, run), y.slice((from % inner * outer + from / inner) * run, run));
  }
  return y;
}

Tensor sum_repeats(Tracer& t, const Tensor& dy, const Shape& shape, Count head_dim) {
  if (!t.code.native) return t.opaque(Pattern::reduction, "input gradient", shape, {dy});
  const Count size = shape.rows.scale * shape.width;
  const Count times = dy.elements.scale / size;
  const Tensor repeats = swapped(t, dy, size / head_dim, times);
  Tensor sum = t.copy("input gradient", repeats.part(0, shape), shape.dtype);
  for (Count repeat = 1; repeat < times; ++repeat) t.builder.add_into(sum, repeats.slice(repeat * size, size));
  return sum;
}

}  // namespace

std::vector<Tensor> split_columns(Tracer& t, const Tensor& x, std::span<const Count> widths) {
  const Shape whole = x.shape();
  std::vector<Tensor> parts;
  Count column = 0;
  for (const Count width : widths) {
    if (t.code.native) {
      parts.push_back(t.compute(column_copy(whole.rows.scale, whole.width, width, width), "split columns",
                                whole.wide(width), {from_column(x, column)}));
    } else {
      parts.push_back(x.part(column * whole.rows.scale, whole.wide(width)));
    }
    column += width;
  }
  t.tape.record(parts, {&x.slot, 1}, [&t, whole](Step& step) { step.dx[0] = join_columns(t, step.dy, whole); });
  return parts;
}

std::vector<Tensor> split_rows(Tracer& t, const Tensor& x, Count count) {
  const Shape whole = x.shape();
  const Count usual = ceil_div(whole.rows.scale, count);
  std::vector<Tensor> parts;
  for (Count row = 0; row < whole.rows.scale; row += usual) {
    parts.push_back(
        x.part(row * whole.width, whole.tall({std::min(usual, whole.rows.scale - row), whole.rows.counts})));
  }
  t.tape.record(parts, {&x.slot, 1},
                [&t, whole](Step& step) { step.dx[0] = join_rows(t, step.dy, whole, "joined gradient"); });
  return parts;
}

Tensor concatenate_rows(Tracer& t, std::span<const Tensor> parts, const char* name) {
  Shape whole = parts.front().shape();
  whole.rows.scale = 0;
  std::vector<SlotId> slots;
  std::vector<Shape> shapes;
  for (const Tensor& part : parts) {
    whole.rows.scale += part.rows().scale;
    slots.push_back(part.slot);
    shapes.push_back(part.shape());
  }
  Tensor y = join_rows(t, parts, whole, name);
  t.tape.record({&y, 1}, slots, [shapes = std::move(shapes)](Step& step) {
    Count first = 0;
    for (std::size_t index = 0; index < shapes.size(); ++index) {
      step.dx[index] = step.dy[0].part(first, shapes[index]);
      first += step.dx[index].elements.scale;
    }
  });
  return y;
}

Tensor swap_axes(Tracer& t, const Tensor& x, Count outer, Count inner) {
  if (outer == 1 || inner == 1) return x;
  return t.tape.record(swapped(t, x, outer, inner), {x.slot}, [&t, first = inner, second = outer](Step& step) {
    step.dx[0] = swapped(t, step.dy[0], first, second);
  });
}

Tensor repeat_heads(Tracer& t, const Tensor& x, Count head_dim, Count times) {
  if (times == 1) return x;
  const kernel::StridedCopy repeat{
      {x.elements.scale / head_dim, times, 1}, {head_dim, 0, 0}, {times * head_dim, head_dim, 0}, head_dim};
  return t.tape.record(
      t.compute(repeat, "repeated heads", x.shape().wide(x.width * times), {x}), {x.slot},
      [&t, shape = x.shape(), head_dim](Step& step) { step.dx[0] = sum_repeats(t, step.dy[0], shape, head_dim); });
}

Tensor narrow(Tracer& t, const Tensor& x, const Shape& shape) {
  return t.tape.record(x.part(0, shape), {x.slot}, [&t, whole = x.shape()](Step& step) {
    step.dx[0] = t.zeros("widened gradient", whole);
    t.builder.copy(step.dy[0], step.dx[0].part(0, step.dy[0].shape()));
  });
}

Tensor concatenate(Tracer& t, const Tensor& a, const Tensor& b, const Shape& shape, const char* name) {
  return t.tape.record(t.pointwise(name, shape, {a, b}), {a.slot, b.slot},
                       [first = a.shape(), second = b.shape()](Step& step) {
                         step.dx[0] = step.dy[0].part(0, first);
                         if (step.wants(1)) step.dx[1] = step.dy[0].part(step.dx[0].elements.scale, second);
                       });
}

Tensor permute(Tracer& t, const Tensor& x, const char* name) {
  return t.tape.record(t.pointwise(name, x.shape(), {x}), {x.slot}, [&t](Step& step) {
    step.dx[0] = t.pointwise("permuted gradient", step.dy[0].shape(), {step.dy[0]});
  });
}

Tensor contiguous(Tracer& t, const Tensor& x) {
  if (!x.strided) return x;
  return t.tape.record(t.pointwise("contiguous copy", x.shape(), {x}), {x.slot},
                       [](Step& step) { step.dx[0] = step.take(); });
}

}  // namespace rankcast::graph
