#include "lowering/graph/executable.hpp"

#include <string_view>

#include <fmt/core.h>

#include "base/error.hpp"
#include "model/layers/sublayer.hpp"
#include "model/scenario_names.hpp"
#include "model/specs/optimizer.hpp"

namespace rankcast::graph {
namespace {

void refuse_natively(bool asked, const char* key, std::string_view what, const char* remedy) {
  if (!asked) return;
  throw InputError({.key = key, .problem = fmt::format("the native runtime cannot run {}", what), .remedy = remedy});
}

void require_executable_model(const Scenario& scenario) {
  const Architecture& model = *scenario.model;
  refuse_natively(!model.executable, "model", fmt::format("the family {}", model.family),
                  "Use a llama, mistral, qwen2, qwen3, gpt2, mixtral, qwen2_moe or qwen3_moe model");
  for (const Attention* attention : layers_of_kind<Attention>(model)) {
    refuse_natively(attention->kv_heads % scenario.tp != 0, "tp", "a key-value head on several ranks",
                    "Use a tp that divides the number of key-value heads");
  }
  refuse_natively(has_experts(model) && scenario.experts == ExpertsKind::loop, "experts", "a loop over experts",
                  "Use experts: grouped");
  refuse_natively(has_experts(model) && scenario.dispatch_dtype == DType::fp8, "dispatch_dtype", "fp8",
                  "Use dispatch_dtype: bf16");
  refuse_natively(has_experts(model) && scenario.dispatcher == Dispatcher::allgather && scenario.moe.capacity_factor,
                  "moe.capacity_factor", "a capacity behind the all-gather dispatcher", "Use dispatcher: alltoall");
}

}  // namespace

void require_executable(const Scenario& scenario) {
  require_executable_model(scenario);
  refuse_natively(scenario.kernels != Kernels::fused, "kernels", "PyTorch's eager or compiled kernels",
                  "Use kernels: fused");
  refuse_natively(scenario.attention != AttentionKind::sdpa, "attention", name_of(scenario.attention),
                  "Use attention: sdpa");
  refuse_natively(!spec_of(scenario.optimizer).adamw, "optimizer", name_of(scenario.optimizer),
                  "Use optimizer: adamw_fused");
  refuse_natively(scenario.loss == LossKind::fused_linear_ce || scenario.loss > LossKind::vocab_parallel, "loss",
                  name_of(scenario.loss), "Use loss: fused_ce or hf");
  refuse_natively(scenario.precision == Precision::fp8, "precision", "fp8", "Use precision: bf16 or fp32");
  refuse_natively(scenario.precision == Precision::fp16, "precision", "fp16", "Use precision: bf16 or fp32");
  refuse_natively(scenario.cp > 1 && scenario.cp_kind == ContextParallelKind::ring, "cp_kind", "ring attention",
                  "Use cp_kind: ulysses");
  refuse_natively(scenario.base_bits != 16, "base_bits", "quantised weights", "Use base_bits: 16");
  refuse_natively(scenario.objective != Objective::lm, "objective", name_of(scenario.objective), "Use objective: lm");
}

}  // namespace rankcast::graph
