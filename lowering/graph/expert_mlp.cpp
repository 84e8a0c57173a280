// The MLPs of a rank's routed experts, as grouped matmuls.
#include "lowering/graph/eager.hpp"
#include "lowering/graph/experts.hpp"
#include "lowering/graph/layers.hpp"
#include "lowering/graph/linear.hpp"

namespace rankcast::graph {
namespace {

Tensor grouped_linear(Tracer& t, const Tensor& rows, ParameterId weight, ParameterId bias, MatmulForm form) {
  form.out = t.values_of(weight) / (form.groups * rows.width);
  const Tensor input = cast(t, rows, t.types.compute);
  const Tensor y = matmul(t, input, matmul_weight(t, weight), {}, form);
  return bias == kNone ? y : add_rows_of(t, y, matmul_weight(t, bias), form.name);
}

}  // namespace

Tensor run_stacked_experts(Tracer& t, const Tensor& rows, const Moe& moe, CountsId split, const Tensor& padding) {
  const StackedExperts& stacked = *moe.stacked;
  MatmulForm form{.name = "expert gate and up projections",
                  .transposed = stacked.transposed,
                  .fp8 = t.types.fp8,
                  .groups = moe.experts / t.layout.ep,
                  .split = split};
  Tensor y = grouped_linear(t, rows, stacked.gate_up, stacked.gate_up_bias, form);
  if (padding) y = masked_fill(t, y, padding);
  y = activate_packed(t, y, stacked.activation);
  form.name = "expert output";
  y = grouped_linear(t, y, stacked.down, stacked.down_bias, form);
  return padding ? masked_fill(t, y, padding) : y;
}

}  // namespace rankcast::graph
