// The keys and defaults are those of transformers 5.17 (training_args.py).
#include "model/trainers/training_arguments.hpp"

#include <algorithm>
#include <array>
#include <string>
#include <utility>

#include "base/quantity.hpp"
#include "model/scenario_keys.hpp"
#include "model/trainers/fsdp.hpp"

namespace rankcast {
namespace {

constexpr auto kTrainerOptimizers = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"adamw_torch_fused", "adamw_fused"},
    {"adamw_apex_fused", "adamw_fused"},
    {"paged_adamw_32bit", "paged_adamw"},
    {"adamw_torch", "adamw_foreach"},
    {"adamw_hf", "adamw_loop"},
    {"adamw_8bit", "adamw_8bit"},
    {"adamw_bnb_8bit", "adamw_8bit"},
    {"adamw_torch_8bit", "adamw_8bit"},
    {"paged_adamw_8bit", "paged_adamw_8bit"},
    {"adafactor", "adafactor"},
    {"lion_32bit", "lion"},
    {"paged_lion_32bit", "lion"},
    {"sgd", "sgd"},
});

void leave_out_training_arguments(ForeignFile& file) {
  using enum MemoryEffect;
  file.leave_out_if_on(none, {"torch_empty_cache_steps", "padding_free", "full_determinism"});
  file.leave_out_if_on(small,
                       {"neftune_noise_alpha", "ddp_bucket_cap_mb", "gradient_checkpointing_kwargs.use_reentrant"});
  file.leave_out_if_on(less_activations, {"auto_find_batch_size"});
  file.leave_out_if_on(more_activations, {"use_cache"});
  file.leave_out_if_on(more, {"label_smoothing_factor", "liger_kernel_config"});
  file.leave_out_if_on(unknown, {"optim_target_modules", "parallelism_config", "use_cpu"});
}

}  // namespace

void take_optimizer(ForeignFile& file, std::string_view path) {
  if (!file.states(path)) return;
  const std::string name = file.word(path);
  if (name == "muon") return take_muon(file, path);
  const auto known = std::ranges::find_if(kTrainerOptimizers, [&](const auto& entry) { return entry.first == name; });
  if (known == kTrainerOptimizers.end()) return file.leave_out(path, MemoryEffect::unknown, "of AdamW", "optimizer");
  file.take("optimizer", path, known->second);
  if (name == "paged_lion_32bit") file.leave_out(path, MemoryEffect::less, "without paging", "optimizer");
  const bool sharded = file.is_on("deepspeed") || file.is_on("fsdp") || file.is_on("fsdp_config");
  if (name == "adamw_torch_8bit" && !sharded && file.taken("lora_rank") == nullptr)
    file.leave_out(path, MemoryEffect::less, "of bitsandbytes', with fp32 moments of the embedding", "optimizer");
}

void take_muon(ForeignFile& file, std::string_view path) {
  // ZeRO hands a trainer's own Muon flat shards, and not the matrices that DeepSpeed's gets.
  if (file.is_on("deepspeed")) return file.leave_out(path, MemoryEffect::unknown, "of AdamW", "optimizer");
  file.take("optimizer", path, "muon");
}

void take_attention(ForeignFile& file, std::string_view path) {
  const std::string name = file.word(path);
  if (name == "sdpa" || name == "eager") {
    file.take("attention", path, name);
  } else if (name == "disabled") {
    file.take("attention", path, "eager");
  } else if (name.find("flash") != std::string::npos || name == "fa2" || name == "fa3") {
    file.take("attention", path, name.ends_with('3') ? "flash3" : "flash");
  } else if (!name.empty()) {
    // FlexAttention, xFormers and their like store no scores either, where the default may.
    file.leave_out(path, MemoryEffect::less_activations, "of the default attention", "attention");
  }
}

void take_liger(ForeignFile& file, std::string_view path) {
  file.take_if_on("kernels", path, "fused");
  file.take_if_on("loss", path, "fused_linear_ce");
}

void take_lora_targets(ForeignFile& file, std::string_view path) {
  if (!file.states(path)) return;
  const Value names = checked_value(*find_scenario_key("lora_targets"), file.at(path));
  Value kept = Value::list();
  for (const Value& name : names.items()) {
    if (name == "lm_head" || name == "embed_tokens") {
      file.leave_out(path, MemoryEffect::more, "without adapters on the embedding and the head", "lora_targets");
    } else {
      kept.push_back(name == "all-linear" ? Value("all") : name);
    }
  }
  file.take("lora_targets", path, names.is_text() ? names : kept);
}

void take_quantisation(ForeignFile& file) {
  file.take_if_on("base_bits", "load_in_4bit", 4);
  file.take_if_on("base_bits", "load_in_8bit", 8);
}

void take_adapter_options(ForeignFile& file, std::string_view modules_to_save, std::string_view use_dora,
                          std::string_view target_parameters) {
  file.take("lora_dropout", "lora_dropout");
  if (file.is_on(modules_to_save)) file.take("modules_to_save", modules_to_save);
  file.take_if_on("dora", use_dora, true);
  if (!file.is_on(target_parameters)) return;
  const Value names = checked_value(*find_scenario_key("modules_to_save"), file.at(target_parameters));
  const auto names_experts = [](const Value& name) { return name.as_text().find("experts") != std::string::npos; };
  const auto stacks = std::ranges::count_if(names.items(), names_experts);
  if (stacks > 0) file.take("lora_experts", target_parameters, true);
  const bool some_layers = std::ranges::any_of(
      names.items(), [](const Value& name) { return name.as_text().find_first_of("0123456789") != std::string::npos; });
  if (stacks < std::ssize(names.items())) {
    file.leave_out(target_parameters, MemoryEffect::small, "with adapters on no parameters but the experts'",
                   "lora_experts");
  } else if (stacks == 1 || some_layers) {
    file.leave_out(target_parameters, MemoryEffect::less, "with adapters on all experts' matrices", "lora_experts");
  }
}

void take_load_dtype(ForeignFile& file, std::string_view path) {
  if (file.at(path) == "auto") return file.assume("load_dtype", "bf16", "the type of most checkpoints");
  const std::string name = file.word(path);
  if (name == "bfloat16" || name == "float16" || name == "float32") {
    file.take("load_dtype", path, name == "bfloat16" ? "bf16" : name == "float16" ? "fp16" : "fp32");
  } else if (!name.empty()) {
    file.refuse(path, "is no type that a model is loaded in", "Use auto, bfloat16, float16 or float32");
  }
}

bool trains_under_ddp(const ForeignFile& file, const JobSoFar& job) {
  const Value& framework = job.settings.at("framework");
  return !file.is_on("deepspeed") && !file.is_on("fsdp") && !file.is_on("fsdp_config") &&
         job.settings.at("deepspeed").is_null() && job.settings.count("zero_stage", 0) == 0 &&
         (framework.is_null() || framework == "ddp");
}

void read_training_arguments(ForeignFile& file, Count fsdp_version, const JobSoFar& job) {
  if (file.is_on("deepspeed")) {
    file.take("framework", "deepspeed", "deepspeed");
    file.take_path("deepspeed", "deepspeed");
  } else if (file.is_on("fsdp") || file.is_on("fsdp_config")) {
    read_fsdp(file, file.is_on("fsdp") ? "fsdp" : "fsdp_config", fsdp_version, job);
  }
  file.take("micro_batch", "per_device_train_batch_size");
  file.take("grad_accum", "gradient_accumulation_steps");
  file.take_if_on("no_sync", "accelerator_config.gradient_accumulation_kwargs.sync_each_batch", false);
  file.take_if_on("precision", "fp8", "fp8");
  file.take_if_on("precision", "bf16", "bf16");
  file.take_if_on("precision", "fp16", "fp16");
  if (file.states("bf16")) file.take("precision", "bf16", "fp32");
  file.take_if_on("recompute", "gradient_checkpointing", "full");
  file.take_if_on("activation_offload", "activation_offloading", true);
  if (file.is_on("activation_offloading") && file.taken("recompute") == nullptr)
    file.leave_out("activation_offloading", MemoryEffect::less_activations, "with it only under full recomputation",
                   "recompute");
  take_attention(file, "attn_implementation");
  take_liger(file, "use_liger_kernel");
  file.take_if_on("kernels", "torch_compile", "compiled");
  take_optimizer(file, "optim");
  file.take("lr", "learning_rate");
  file.take("weight_decay", "weight_decay");
  file.take("grad_clip", "max_grad_norm");
  if (const char* stated = file.states("adam_beta2") ? "adam_beta2" : "adam_beta1"; file.states(stated)) {
    const auto beta = [&](const char* path, double usual) { return file.states(path) ? file.at(path) : Value(usual); };
    file.take("betas", stated, Value::list({beta("adam_beta1", 0.9), beta("adam_beta2", 0.999)}));
  }
  file.take_if_on("reference", "precompute_ref_log_probs", "precomputed");
  leave_out_training_arguments(file);
}

}  // namespace rankcast
