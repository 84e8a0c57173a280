#include "model/specs/optimizer.hpp"

#include <map>

namespace rankcast {

const OptimizerSpec& spec_of(OptimizerKind optimizer) {
  using enum OptimizerKind;
  static const std::map<OptimizerKind, OptimizerSpec> kSpecs{
      {adamw_fused, {.adamw = true, .has_cpu_kernel = true}},
      {adamw_foreach, {.kernels = UpdateKernels::foreach, .adamw = true, .has_cpu_kernel = true}},
      {adamw_loop, {.kernels = UpdateKernels::loop, .adamw = true, .has_cpu_kernel = true}},
      {adamw_8bit, {.quantisation_block = 256, .wide_moments = true}},  // bitsandbytes, as are the paged ones
      {lion, {.moments = 1, .has_cpu_kernel = true}},
      {muon, {.moments = 1, .whole_matrices = true}},
      {sgd, {.moments = 0}},
      {adafactor, {.moments = 1, .kernels = UpdateKernels::factored, .wide_moments = true}},
      {paged_adamw, {.wide_moments = true, .unpaged = adamw_fused}},
      {paged_adamw_8bit, {.quantisation_block = 256, .wide_moments = true, .unpaged = adamw_8bit}},
  };
  return kSpecs.at(optimizer);
}

MomentShape moment_shape(const OptimizerSpec& optimizer, Count parameters, DType dtype) {
  if (optimizer.quantisation_block == 0) return {optimizer.wide_moments ? DType::fp32 : dtype, parameters};
  return {DType::uint8, parameters + size_of(DType::fp32) * ceil_div(parameters, optimizer.quantisation_block)};
}

Bytes moment_bytes(const OptimizerSpec& optimizer, Count parameters, DType dtype) {
  if (optimizer.kernels == UpdateKernels::factored) return 0;
  const MomentShape shape = moment_shape(optimizer, parameters, dtype);
  return optimizer.moments * shape.elements * size_of(shape.dtype);
}

}  // namespace rankcast
