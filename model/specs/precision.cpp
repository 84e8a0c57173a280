#include "model/specs/precision.hpp"

#include "machine/machine.hpp"

namespace rankcast {
namespace {

Fp8Format fp8_format_of(const Scenario& job) {
  if (job.precision != Precision::fp8) return {};
  const Fp8Recipe recipe = job.fp8_recipe;
  Fp8Format format{.scans_for_maximum = recipe == Fp8Recipe::current, .keeps_history = recipe == Fp8Recipe::delayed};
  if (recipe == Fp8Recipe::blockwise) format.values_per_scale = 128;
  if (recipe == Fp8Recipe::mxfp8) {
    format.values_per_scale = 32;
    format.scale_bytes = 1;
  }
  if (!job.transformer_engine) return format;
  // transformer_engine/pytorch/utils.py, is_non_tn_fp8_gemm_supported. Blocks of scales cannot be transposed anywhere.
  format.two_orientations = format.values_per_scale > 0 || job.machine->device.block_scaling == 0;
  format.parameters = job.fp8_params;
  format.gathers_narrow = job.fp8_params && recipe != Fp8Recipe::mxfp8;
  return format;
}

}  // namespace

PrecisionPolicy precision_policy(const Scenario& job) {
  const FrameworkSpec& spec = job.spec();
  const DeepSpeedConfig& config = job.deepspeed;
  const DType compute = job.compute_dtype();
  const bool pure = job.precision == Precision::bf16_pure;
  // The other frameworks cast the model themselves.
  const bool autocast = spec.sharding == Sharding::none && compute != DType::fp32 && !pure;
  // PEFT widens its adapters, and mixed-precision wrappers narrow them again.
  const bool wide_adapters = spec.sharding == Sharding::none || (spec.wraps_modules() && pure);
  // megatron/core/optimizer/optimizer_config.py: narrow moments and offload need --use-precision-aware-optimizer.
  const bool precision_aware = spec.sharding == Sharding::gradient_buffers && job.runtime == Runtime::torch &&
                               (job.moment_dtype != DType::fp32 || job.offload_optimizer != Offload::none);
  const bool fp8 = job.precision == Precision::fp8;
  return {.compute = compute,
          .trained = autocast ? DType::fp32 : compute,
          // A frozen base is loaded in 16 bits, but PEFT widens what it does not quantise of a quantised one.
          .frozen = autocast && job.base_bits < 16 ? DType::fp32 : compute,
          .adapters = wide_adapters ? DType::fp32 : compute,
          .accumulation = job.grad_dtype,
          .reduction = spec.has_zero_config() ? config.communication_dtype.value_or(job.cp > 1 ? DType::fp32 : compute)
                                              : job.grad_dtype,
          .master = pure || config.half_master_weights ? compute : DType::fp32,
          .moments = pure || config.half_optimizer_states ? compute : job.moment_dtype,
          .autocast = autocast,
          .fp8 = fp8,
          .fp8_format = fp8_format_of(job),
          .tf32 = job.tf32,
          .loss_scaling = job.precision == Precision::fp16,
          .precision_aware = precision_aware,
          .master_remainders = precision_aware && compute == DType::bf16 && job.offload_optimizer == Offload::none &&
                               (!fp8 || (job.fp8_recipe == Fp8Recipe::delayed && !job.fp8_params))};
}

}  // namespace rankcast
