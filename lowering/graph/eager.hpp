// PyTorch's own differentiable operations: the kernels that each launches in both passes, and what it saves. Only cast,
// scale, dropout and an add of equal sizes can be executed.
#pragma once

#include "lowering/graph/tracer.hpp"

namespace rankcast::graph {

/// Nothing if `x` has that type.
Tensor cast(Tracer& t, const Tensor& x, DType dtype);
/// What autocast does to the inputs of powers, sums, softmax and layer norms; nothing where it is off.
Tensor autocast_to_fp32(Tracer& t, const Tensor& x);
Tensor scale(Tracer& t, const Tensor& x, float factor = 1);
/// x + a constant
Tensor shift(Tracer& t, const Tensor& x);
/// These broadcast the smaller operand and promote types.
Tensor add(Tracer& t, const Tensor& a, const Tensor& b, const char* name = "sum");
/// Each row of `x` plus some row of `table`, which may well have more of them.
Tensor add_rows_of(Tracer& t, const Tensor& x, const Tensor& table, const char* name);
Tensor multiply(Tracer& t, const Tensor& a, const Tensor& b, const char* name = "product");

/// Pointwise functions whose gradient is one kernel over the input (SiLU, clamp), or over the output (tanh, sigmoid).
Tensor function_of_input(Tracer& t, const Tensor& x, const char* name);
Tensor function_of_output(Tracer& t, const Tensor& x, const char* name);
Tensor power(Tracer& t, const Tensor& x);
/// limit * tanh(x / limit)
Tensor softcap(Tracer& t, const Tensor& x);
Tensor softmax(Tracer& t, const Tensor& x, const char* name = "softmax");
Tensor masked_fill(Tracer& t, const Tensor& x, const Tensor& mask);
/// The native runtime has no dropout.
Tensor dropout(Tracer& t, const Tensor& x, double probability);
/// residual + dropout(x), which Megatron does in one kernel.
Tensor dropout_add(Tracer& t, const Tensor& x, const Tensor& residual, double probability);

/// torch.bmm: a[m, k] times b, which is [n, k] or [k, n] as `form.layout` says.
Tensor batched_matmul(Tracer& t, const Tensor& a, const Tensor& b, const kernel::Matmul& form, const char* name);
/// A sum or a mean.
Tensor reduce_to(Tracer& t, const Tensor& x, const Shape& shape);
/// Elements of `x` at `index`, as x[index], gather and topk take them.
Tensor gather(Tracer& t, const Tensor& x, const Tensor& index, const Shape& shape, const char* name);

}  // namespace rankcast::graph
