// The keys and defaults are those of LLaMA-Factory 0.9 (hparams/).
#include <string>

#include "model/trainers/training_arguments.hpp"

namespace rankcast {
namespace {

constexpr const char* kLlamaFactoryDefault = "LLaMA-Factory's default";

void read_llama_factory_method(ForeignFile& file) {
  if (const std::string type = file.word("finetuning_type"); type.empty() || type == "lora") {
    file.take("lora_rank", "lora_rank");
    file.assume("lora_rank", 8, kLlamaFactoryDefault);
    take_lora_targets(file, "lora_target");
    take_adapter_options(file, "additional_target", "use_dora", "lora_parameters");
    if (const Count bits = file.count_or("quantization_bit", 16); bits == 4 || bits == 8) {
      file.take("base_bits", "quantization_bit");
    } else if (bits < 16) {
      file.leave_out("quantization_bit", MemoryEffect::less, "of 16-bit weights", "base_bits");
    }
  } else if (type != "full") {
    file.leave_out("finetuning_type", MemoryEffect::unknown, "of training the whole model");
  }
}

void read_llama_factory_stage(ForeignFile& file) {
  const std::string stage = file.word("stage");
  if (stage == "sft" || stage == "pt") return;
  if (stage == "dpo" && (file.word("pref_loss") == "orpo" || file.word("pref_loss") == "simpo"))
    take_preference_method(file, "pref_loss");
  take_preference_method(file, "stage");
  if (stage == "rm")
    file.leave_out(
        {"the logits that its value-head model also builds", MemoryEffect::more, "of a score head alone", "objective"});
  file.leave_out_if_on(MemoryEffect::unknown, {"ref_model", "ref_model_quantization_bit"});
}

void leave_out_llama_factory_keys(ForeignFile& file) {
  using enum MemoryEffect;
  file.leave_out_if_on(small, {"shift_attn", "use_v1_kernels", "moe_aux_loss_coef"});
  file.leave_out_if_on(less, {"use_unsloth", "use_llama_pro", "freeze_language_model"});
  file.leave_out_if_on(more,
                       {"upcast_layernorm", "upcast_lmhead_output", "use_dft_loss", "use_asft_loss", "use_eaft_loss"});
  file.leave_out_if_on(unknown,
                       {"use_galore", "use_apollo", "use_badam", "use_adam_mini", "use_mca", "use_megatron_bridge",
                        "use_hyper_parallel", "use_kt", "mixture_of_depths", "tensor_model_parallel_size",
                        "pipeline_model_parallel_size", "expert_model_parallel_size"});
}

}  // namespace

void read_llama_factory(ForeignFile& file, const JobSoFar& job) {
  file.take_path("model", "model_name_or_path");
  file.take("seq_len", "cutoff_len");
  file.take_if_on("packing", "neat_packing", true);  // with `packing` alone, samples attend to one another
  if (file.is_on("use_muon")) take_muon(file, "use_muon");
  read_llama_factory_method(file);
  read_llama_factory_stage(file);
  file.take_if_on("precision", "pure_bf16", "bf16_pure");
  // It does not call PEFT's prepare_model_for_kbit_training, so what is not quantised stays in bf16.
  // It widens all that is trained (model/adapter.py, init_adapter).
  if (file.taken("lora_rank") != nullptr && trains_under_ddp(file, job) && !file.is_on("pure_bf16")) {
    file.assume("load_dtype", "bf16", "LLaMA-Factory widens no frozen weight");
    if (file.taken("modules_to_save") != nullptr) file.assume("adapter_dtype", "fp32", kLlamaFactoryDefault);
  }
  take_attention(file, "flash_attn");
  take_liger(file, "enable_liger_kernel");
  file.take_if_on("activation_offload", "use_unsloth_gc", true);
  read_training_arguments(file, 2, job);
  file.take_if_on("recompute", "disable_gradient_checkpointing", "none");
  file.assume("recompute", "full", kLlamaFactoryDefault);
  file.assume("micro_batch", 8, "the Trainer's default");
  leave_out_llama_factory_keys(file);
}

}  // namespace rankcast
