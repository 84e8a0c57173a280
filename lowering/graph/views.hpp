// Differentiable changes of layout. Operands are runs of consecutive elements, so where PyTorch takes a strided view, a
// program for it names a run of that size in the same storage, and a native program copies.
#pragma once

#include <span>
#include <vector>

#include "lowering/graph/tracer.hpp"

namespace rankcast::graph {

std::vector<Tensor> split_columns(Tracer& t, const Tensor& x, std::span<const Count> widths);
/// Into at most `count` runs of rows, equal but for the last.
std::vector<Tensor> split_rows(Tracer& t, const Tensor& x, Count count);
Tensor concatenate_rows(Tracer& t, std::span<const Tensor> parts, const char* name);
/// [outer, inner, run] to [inner, outer, run]
Tensor swap_axes(Tracer& t, const Tensor& x, Count outer, Count inner);
/// Each run of `head_dim` elements, `times` over.
Tensor repeat_heads(Tracer& t, const Tensor& x, Count head_dim, Count times);

// These cannot be executed.

/// x[..., :width], or x[index] with `shape` the selected part; the gradient is written into zeros of the whole size.
Tensor narrow(Tracer& t, const Tensor& x, const Shape& shape);
/// torch.cat along any axis.
Tensor concatenate(Tracer& t, const Tensor& a, const Tensor& b, const Shape& shape, const char* name);
/// A copy in another order of axes, in both passes.
Tensor permute(Tracer& t, const Tensor& x, const char* name);
/// A copy if `x` is strided.
Tensor contiguous(Tracer& t, const Tensor& x);

}  // namespace rankcast::graph
