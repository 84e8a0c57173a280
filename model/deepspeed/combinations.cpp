#include "base/quantity.hpp"
#include "base/text.hpp"
#include "model/deepspeed/document.hpp"
#include "model/deepspeed/fields.hpp"

namespace rankcast {
namespace {

void check_gradient_scaling(const DeepSpeedDocument& document, Count stage) {
  if (stage >= 2 && document.flag("zero_optimization.reduce_scatter").value_or(true)) {
    constexpr const char* kProblem = "DeepSpeed refuses it with reduce_scatter in stages 2 and 3";
    if (document.is_on("prescale_gradients")) document.refuse("prescale_gradients", kProblem, "Set it to false");
    if (document.real("gradient_predivide_factor", 0, 1e30).value_or(1) != 1)
      document.refuse("gradient_predivide_factor", kProblem, "Set it to 1");
  }
  if (stage == 3 && document.at("gradient_allreduce_op") == "sum") {
    document.refuse("gradient_allreduce_op", "DeepSpeed refuses it in stage 3", "Use mean");
  }
  if (document.states("optimizer.params.max_grad_norm")) {
    document.refuse("optimizer.params.max_grad_norm", "DeepSpeed refuses it", "Use gradient_clipping at the top level");
  }
}

void check_zero_features(const DeepSpeedDocument& document, Count stage) {
  const auto forbid = [&](bool wrong, const char* path, const char* problem, const char* remedy) {
    if (wrong) document.refuse(path, problem, remedy);
  };
  forbid(
      document.is_on("amp.enabled") && (stage > 0 || document.is_on("fp16.enabled") || document.is_on("bf16.enabled")),
      "amp.enabled", "DeepSpeed refuses it with ZeRO, fp16 and bf16", "Remove the amp block");
  forbid(stage > 0 && document.is_on("zero_optimization.legacy_stage1"), "zero_optimization.legacy_stage1",
         "DeepSpeed has removed it", "Remove the key");
  const Count gather = document.count("zero_optimization.allgather_bucket_size", 0, kMaxDeepSpeedSize).value_or(0);
  forbid((stage == 1 || stage == 2) && gather % 2 != 0, "zero_optimization.allgather_bucket_size",
         "DeepSpeed needs an even number", "Add 1");
  forbid(stage < 3 && document.real("zero_optimization.offload_optimizer.ratio", 0, 1).value_or(1) < 1,
         "zero_optimization.offload_optimizer.ratio", "DeepSpeed offloads a part of the optimizer in stage 3 only",
         "Use stage 3, or remove it");
  forbid(document.is_on("torch_autocast.enabled") && document.is_on("zero_optimization.zero_quantized_weights"),
         "zero_optimization.zero_quantized_weights", "DeepSpeed refuses it with torch_autocast",
         "Turn one of the two off");
  forbid(document.is_on("bf16.bf16_optimizer_states") && !document.is_on("bf16.bf16_master_weights_and_grads"),
         "bf16.bf16_optimizer_states", "DeepSpeed needs bf16_master_weights_and_grads with it", "Set that to true");
}

void check_optimizer_under_zero(const DeepSpeedDocument& document) {
  const std::string type = lower_case(shown(document.at("optimizer.type")));
  if (type.starts_with("onebit") || type == "zerooneadam") {
    document.refuse("optimizer.type", "DeepSpeed refuses 1-bit optimizers with ZeRO", "Use AdamW, or stage 0");
  }
  const bool tested = type == "adam" || type == "adamw" || type == "lion" || type == "adagrad" || type == "muon";
  if (!tested && !document.is_on("zero_allow_untested_optimizer")) {
    document.refuse("optimizer.type", "DeepSpeed refuses optimizers that are untested with ZeRO",
                    "Use AdamW, or set zero_allow_untested_optimizer");
  }
}

}  // namespace

void check_deepspeed_combinations(const DeepSpeedDocument& document, Count stage) {
  check_gradient_scaling(document, stage);
  check_zero_features(document, stage);
  if (stage > 0 && document.states("optimizer.type")) check_optimizer_under_zero(document);
}

}  // namespace rankcast
