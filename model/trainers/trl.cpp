// The keys and defaults are those of TRL 1.20 (trainer/*_config.py).
#include <string>

#include <fmt/core.h>

#include "model/trainers/training_arguments.hpp"

namespace rankcast {
namespace {

constexpr const char* kTrlDefault = "TRL's default";

/// The first of these keys that the file states, or null.
const char* first_stated(const ForeignFile& file, std::initializer_list<const char*> paths) {
  for (const char* path : paths) {
    if (file.states(path)) return path;
  }
  return nullptr;
}

const char* key_of_generation(const ForeignFile& file) {
  return file.is_on("use_vllm") ? "use_vllm"
                                : first_stated(file, {"num_generations", "max_completion_length", "reward_funcs",
                                                      "response_length", "num_ppo_epochs", "max_new_tokens"});
}

void read_trl_length(ForeignFile& file, const JobSoFar& job) {
  if (key_of_generation(file) != nullptr && file.states("max_completion_length")) {
    file.take("seq_len", "max_completion_length",
              file.count_or("max_prompt_length", 0) + file.count_or("max_completion_length", 0));
  }
  for (const char* path : {"max_length", "max_seq_length"}) {
    file.take("seq_len", path);
    if (file.is_null(path) && file.taken("seq_len") == nullptr && job.settings.find("seq_len") == nullptr) {
      file.refuse(path, "is null, so no sample is truncated and the longest one sets the memory",
                  "Give its length in tokens with --seq-len");
    }
  }
  file.assume("seq_len", 1024, kTrlDefault);
}

/// A TRL file does not name its script, so its keys have to tell.
void read_trl_objective(ForeignFile& file) {
  const auto leave_out = [&](const char* method, const char* path) {
    file.leave_out({fmt::format("{} ({})", method, path), MemoryEffect::unknown, "of language modelling", "objective"});
  };
  if (const char* generation = key_of_generation(file)) {
    leave_out("training on generated samples", generation);
  } else if (const char* teacher = first_stated(file, {"teacher_model_name_or_path", "lmbda", "seq_kd"})) {
    leave_out("distillation", teacher);
  } else if (const char* kto = first_stated(file, {"desirable_weight", "undesirable_weight"})) {
    leave_out("KTO", kto);
  } else if (file.states("center_rewards_coefficient") || file.word("lora_task_type") == "seq_cls") {
    leave_out("a reward model", first_stated(file, {"center_rewards_coefficient", "lora_task_type"}));
  } else if (file.states("beta") || file.states("precompute_ref_log_probs") ||
             file.word("loss_type").find("sigmoid") != std::string::npos) {
    file.assume("objective", "dpo", "the file has keys of TRL's DPOConfig");
    file.leave_out_if_on(MemoryEffect::less, {"precompute_ref_log_probs", "cpo_alpha", "simpo_gamma"});
  }
}

void read_trl_loss(ForeignFile& file) {
  if (file.taken("objective") != nullptr) return;
  if (file.word("loss_type") == "nll") file.take("loss", "loss_type", "hf");
  if (file.word("loss_type") == "dft") file.leave_out("loss_type", MemoryEffect::more, "of a chunked loss", "loss");
  file.assume("loss", "fused_linear_ce", "TRL 1.20 computes the loss in chunks; older versions are hf");
}

}  // namespace

void read_trl(ForeignFile& file, const JobSoFar& job) {
  file.take_path("model", "model_name_or_path");
  read_trl_length(file, job);
  if (file.is_on("use_peft")) {
    file.take("lora_rank", "lora_r");
    file.assume("lora_rank", 16, kTrlDefault);
    take_lora_targets(file, "lora_target_modules");
    file.assume("lora_targets", Value::list({"q_proj", "v_proj"}), "PEFT's default for most models");
    take_quantisation(file);
  }
  for (const char* path : {"dtype", "torch_dtype"}) {
    if (file.word(path) == "bfloat16" && !file.is_on("use_peft") && trains_under_ddp(file, job))
      file.take("precision", path, "bf16_pure");
  }
  read_trl_objective(file);
  read_training_arguments(file, 2, job);
  if (file.states("gradient_checkpointing")) file.take("recompute", "gradient_checkpointing", "none");
  file.assume("recompute", "full", kTrlDefault);
  file.assume("micro_batch", 8, "the Trainer's default");
  read_trl_loss(file);
}

}  // namespace rankcast
