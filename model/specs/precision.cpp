#include "model/specs/precision.hpp"

namespace rankcast {

PrecisionPolicy precision_policy(const Scenario& job) {
  const FrameworkSpec& spec = job.spec();
  const DeepSpeedConfig& config = job.deepspeed;
  const DType compute = job.compute_dtype();
  const bool pure = job.precision == Precision::bf16_pure;
  // The other frameworks cast the model themselves.
  const bool autocast = spec.sharding == Sharding::none && compute != DType::fp32 && !pure;
  // PEFT widens its adapters, and mixed-precision wrappers narrow them again.
  const bool wide_adapters = spec.sharding == Sharding::none || (spec.wraps_modules() && pure);
  return {.compute = compute,
          .trained = autocast ? DType::fp32 : compute,
          // A frozen base is loaded in 16 bits, but PEFT widens what it does not quantise of a quantised one.
          .frozen = autocast && job.base_bits < 16 ? DType::fp32 : compute,
          .adapters = wide_adapters ? DType::fp32 : compute,
          .accumulation = job.grad_dtype,
          .reduction = spec.has_zero_config() ? config.communication_dtype.value_or(job.cp > 1 ? DType::fp32 : compute)
                                              : job.grad_dtype,
          .master = pure || config.half_master_weights ? compute : DType::fp32,
          .moments = pure || config.half_optimizer_states ? compute : DType::fp32,
          .autocast = autocast,
          .fp8 = job.precision == Precision::fp8,
          .loss_scaling = job.precision == Precision::fp16};
}

}  // namespace rankcast
