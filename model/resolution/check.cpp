// What makes a scenario impossible: sizes that do not divide, and what its GPU or its kernels cannot do.
#include <fmt/core.h>

#include "machine/machine.hpp"
#include "model/resolution/rules.hpp"
#include "model/resolution/savers.hpp"
#include "model/resolution/tuning.hpp"
#include "model/resolve.hpp"

namespace rankcast {
namespace {

class ScenarioChecker : Rules {
 public:
  using Rules::Rules;

  void check() const {
    check_ranks();
    check_pipeline(job_);
    check_framework(job_);
    check_device();
    check_layers(job_);
    check_experts(job_);
    check_savers(job_);
    check_tuning(job_);
  }

 private:
  void check_ranks() const {
    const Count model_parallel = job_.tp * job_.pp * job_.cp;
    if (job_.gpus % model_parallel != 0) {
      refuse("gpus", fmt::format("is not a multiple of tp {} x pp {} x cp {}", job_.tp, job_.pp, job_.cp),
             fmt::format("Use {} GPUs, or change the layout", round_up(job_.gpus, model_parallel)));
    }
    if (job_.shard_group > 0)
      require_divisor("shard_group", job_.shard_group, job_.dp() * job_.cp, "data-parallel ranks");
  }

  void check_device() const {
    forbid(job_.grad_dtype != DType::fp32 && job_.grad_dtype != job_.compute_dtype(), "grad_dtype",
           "is neither fp32 nor the type of the precision", "Use one of the two");
    const Device& device = job_.machine->device;
    if (device.is_cpu) return;
    const DType type = job_.precision == Precision::fp8 ? DType::fp8 : job_.compute_dtype();
    if (!device.supports(type)) {
      refuse("precision", fmt::format("{} has no {}", device.name, name_of(type)),
             device.supports(DType::bf16) ? "Use bf16" : "Use fp16");
    }
    // The generations that these kernels need are those that brought bf16 and fp8.
    forbid(job_.attention == AttentionKind::flash && !device.supports(DType::bf16), "attention",
           "FlashAttention 2 needs an Ampere GPU or a later one", "Use sdpa");
    forbid(job_.attention == AttentionKind::flash3 && !device.supports(DType::fp8), "attention",
           "FlashAttention 3 needs a Hopper GPU", "Use flash or sdpa");
  }
};

}  // namespace

void check_scenario(const Scenario& scenario) { ScenarioChecker(scenario).check(); }

}  // namespace rankcast
