// After deepspeed/runtime/engine.py: _do_optimizer_sanity_check, _configure_optimizer.
#include "lowering/deepspeed/replicated.hpp"

#include "lowering/policies.hpp"

namespace rankcast {
namespace {

bool selects_bf16_optimizer(const zero::Engine& engine) {
  if (engine.types.compute != DType::bf16 || engine.types.master != DType::fp32) return false;
  if (engine.scenario.zero_stage == 0) return engine.pipelined();
  return engine.scenario.zero_stage == 1 && engine.types.accumulation == DType::fp32 && !engine.offloads_optimizer();
}

/// Without an optimizer section the Trainer brings torch's AdamW, fused or not, which DeepSpeed does not flatten.
bool runs_fused_adam(const Scenario& scenario) {
  const Value& written = scenario.deepspeed.written;
  const bool brought =
      scenario.param_groups == ParamGroups::decay && !(written.is_object() && written.find("optimizer"));
  return scenario.optimizer == OptimizerKind::adamw_fused && !brought;
}

}  // namespace

Program lower_deepspeed_replicated(Lowering& lowering) {
  zero::Engine engine(lowering);
  if (selects_bf16_optimizer(engine)) return zero::lower_bf16_optimizer(engine);
  if (lowering.scenario.zero_stage > 0) return zero::lower_zero_optimizer(engine, zero::Ownership::own);
  const bool flattens = engine.types.master != engine.types.compute && runs_fused_adam(lowering.scenario);
  return flattens ? zero::lower_fp16_optimizer(engine) : zero::lower_per_tensor_optimizer(engine);
}

std::optional<Program> lower_zero_pacer(Lowering& lowering, PacedBy paced_by) {
  zero::Engine engine(lowering);
  if (selects_bf16_optimizer(engine) || !zero::has_contiguous_gradients(engine)) return std::nullopt;
  return zero::lower_zero_optimizer(
      engine, paced_by == PacedBy::device ? zero::Ownership::most_bytes : zero::Ownership::most_tensors);
}

}  // namespace rankcast
