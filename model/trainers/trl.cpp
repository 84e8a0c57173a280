// The keys and defaults are those of TRL 1.20 (trainer/*_config.py).
#include <string>

#include <fmt/core.h>

#include "model/specs/releases.hpp"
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

bool is_ppo(const ForeignFile& file) { return first_stated(file, {"response_length", "num_ppo_epochs"}) != nullptr; }

void read_trl_length(ForeignFile& file, const JobSoFar& job) {
  if (key_of_generation(file) != nullptr && !file.states("max_new_tokens")) {
    take_generated_length(file, "max_prompt_length", is_ppo(file) ? "response_length" : "max_completion_length");
  }
  for (const char* path : {"max_length", "max_seq_length"}) {
    file.take("seq_len", path);
    if (file.is_null(path) && file.taken("seq_len") == nullptr && job.settings.find("seq_len") == nullptr) {
      if (job.settings.find("lengths") != nullptr) return;
      file.refuse(path, "is null, so no sample is truncated and the longest one sets the memory",
                  "Give its length in tokens with --seq-len, or all with --lengths");
    }
  }
  file.assume("seq_len", 1024, kTrlDefault);
}

/// A TRL file does not name its script, so its keys have to tell.
void read_trl_objective(ForeignFile& file) {
  const auto leave_out = [&](const char* method, const char* path) {
    file.leave_out({fmt::format("{} ({})", method, path), MemoryEffect::unknown, "of language modelling", "objective"});
  };
  if (file.states("max_new_tokens")) {
    leave_out("online DPO", "max_new_tokens");
  } else if (is_ppo(file)) {
    file.assume("objective", "ppo", "the file has keys of TRL's PPOConfig");
    file.assume("loss", "hf", "TRL's PPO builds the logits");
    file.leave_out({"generating with transformers", MemoryEffect::more, "without its KV cache", "generation_share"});
  } else if (key_of_generation(file) != nullptr) {
    read_generation(file, "",
                    {.engine = "vllm_gpu_memory_utilization", .usual_share = 0.3, .sleep = "vllm_enable_sleep_mode"});
  } else if (const char* teacher = first_stated(file, {"teacher_model_name_or_path", "lmbda", "seq_kd"})) {
    leave_out("distillation", teacher);
  } else if (const char* kto = first_stated(file, {"desirable_weight", "undesirable_weight"})) {
    file.take("objective", kto, "kto");
  } else if (file.states("center_rewards_coefficient") || file.word("lora_task_type") == "seq_cls") {
    file.take("objective", first_stated(file, {"center_rewards_coefficient", "lora_task_type"}), "reward");
  } else if (const char* cpo = first_stated(file, {"cpo_alpha", "simpo_gamma"})) {
    file.take("objective", cpo, "dpo");
    file.take("reference", cpo, "none");
    file.assume("loss", "hf", "TRL's CPO builds the logits");
  } else if (file.states("beta") || file.states("precompute_ref_log_probs") ||
             file.word("loss_type").find("sigmoid") != std::string::npos) {
    file.assume("objective", "dpo", "the file has keys of TRL's DPOConfig");
  }
}

/// Recent TRL keeps its own loss beside Liger's other kernels.
void read_trl_loss(ForeignFile& file, const JobSoFar& job) {
  const bool fused = releases_of(job.settings.at("versions")).trl.fuses_head;
  if (fused && file.is_on("use_liger_kernel"))
    file.assume("loss", "chunked_logprob", "TRL's own, which builds no logits");
  if (!fused && file.word("loss_type") == "dft")
    file.leave_out("loss_type", MemoryEffect::more, "of cross-entropy", "loss");
}

}  // namespace

void read_trl(ForeignFile& file, const JobSoFar& job) {
  file.take_path("model", "model_name_or_path");
  read_trl_length(file, job);
  // Wrapped samples attend to one another, and so are plain full sequences.
  if (file.word("packing_strategy") != "wrapped") file.take_if_on("packing", "packing", true);
  read_trl_objective(file);
  if (file.is_on("use_peft")) {
    file.take("lora_rank", "lora_r");
    file.assume("lora_rank", 16, kTrlDefault);
    take_lora_targets(file, "lora_target_modules");
    file.assume("lora_targets", Value::list({"q_proj", "v_proj"}), "PEFT's default for most models");
    take_adapter_options(file, "lora_modules_to_save", "use_dora", "lora_target_parameters");
    if (file.taken("objective") == nullptr || file.taken("objective")->value == "grpo")
      file.assume("lora_dropout", 0.05, kTrlDefault);
    take_quantisation(file);
  }
  for (const char* path : {"dtype", "torch_dtype"}) take_load_dtype(file, path);
  file.assume("load_dtype", "fp32", "TRL's default, with LoRA too; dtype: bfloat16 halves the weights");
  file.assume("training_loop", "trl", "the file is TRL's");
  read_trl_loss(file, job);
  read_training_arguments(file, 2, job);
  if (file.states("gradient_checkpointing")) file.take("recompute", "gradient_checkpointing", "none");
  file.assume("recompute", "full", kTrlDefault);
  file.assume("micro_batch", 8, "the Trainer's default");
}

}  // namespace rankcast
