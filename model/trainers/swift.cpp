// The keys and defaults are those of ms-swift 3 and 4 (its arguments and its DeepSpeed configs).
#include <algorithm>
#include <string>

#include "base/document.hpp"
#include "model/trainers/training_arguments.hpp"

namespace rankcast {
namespace {

constexpr const char* kSwiftDefault = "ms-swift's default";

void read_swift_method(ForeignFile& file) {
  const char* path = file.states("train_type") ? "train_type" : file.states("sft_type") ? "sft_type" : "tuner_type";
  const std::string type = file.word(path);
  if (type == "full") return;
  if (!type.empty() && type != "lora")
    return file.leave_out(path, MemoryEffect::unknown, "of training the whole model");
  file.take("lora_rank", "lora_rank");
  file.assume("lora_rank", 8, kSwiftDefault);
  take_lora_targets(file, file.states("target_regex") ? "target_regex" : "target_modules");
  take_adapter_options(file, "modules_to_save", "use_dora", "target_parameters");
  file.assume("lora_dropout", 0.05, kSwiftDefault);
  file.take("base_bits", "quant_bits");
}

void read_swift_objective(ForeignFile& file) {
  const std::string type = file.word("rlhf_type");
  if (type == "grpo") {
    read_generation(
        file, "",
        {.engine = "vllm_gpu_memory_utilization", .usual_share = 0.9, .sleep = "sleep_level", .usual_beta = 0.04});
  } else {
    take_preference_method(file, "rlhf_type");
  }
}

/// It has configs of its own, by name.
void read_swift_deepspeed(ForeignFile& file) {
  const std::string name = file.word("deepspeed");
  const bool offloads = name == "zero2_offload" || name == "zero3_offload";
  const bool names_stage = name.size() == 5 && name.starts_with("zero") && name[4] >= '0' && name[4] <= '3';
  if (!offloads && !names_stage) return;
  Value zero = Value::object({{"reduce_bucket_size", 200'000'000}, {"allgather_bucket_size", 200'000'000}});
  if (name[4] == '3') {
    zero = Value::object({{"reduce_bucket_size", "auto"},
                          {"stage3_prefetch_bucket_size", "auto"},
                          {"stage3_param_persistence_threshold", "auto"},
                          {"stage3_gather_16bit_weights_on_model_save", true}});
  }
  Value config = Value::object({{"zero_optimization", zero}});
  set_at(config, "zero_optimization.stage", name[4] - '0');
  if (offloads)
    set_at(config, "zero_optimization.offload_optimizer", Value::object({{"device", "cpu"}, {"pin_memory", true}}));
  if (offloads && name[4] == '3')
    set_at(config, "zero_optimization.offload_param", Value::object({{"device", "cpu"}, {"pin_memory", true}}));
  file.take("deepspeed", "deepspeed", config);
}

}  // namespace

void read_swift(ForeignFile& file, const JobSoFar& job) {
  file.take_path("model", "model");
  if (file.word("rlhf_type") == "grpo") take_generated_length(file, "max_length", "max_completion_length");
  file.take("seq_len", "max_length");
  if (file.taken("seq_len") == nullptr && job.settings.find("seq_len") == nullptr)
    file.refuse("max_length", "is missing, so the longest sample sets the memory",
                "Give its length in tokens with --seq-len");
  read_swift_method(file);
  read_swift_objective(file);
  read_swift_deepspeed(file);
  take_load_dtype(file, "torch_dtype");
  file.assume("load_dtype", "bf16", "ms-swift loads in the checkpoint's type");
  take_attention(file, "attn_impl");
  read_training_arguments(file, 2, job);
  if (file.states("gradient_checkpointing")) file.take("recompute", "gradient_checkpointing", "none");
  file.assume("recompute", "full", kSwiftDefault);
  const Count samples = std::max<Count>(file.count_or("per_device_train_batch_size", 1), 1) *
                        job.settings.count("gpus", job.gpus_per_node);
  file.assume("grad_accum", ceil_div(16, samples), "ms-swift makes a step of 16 samples");
  file.leave_out_if_on(MemoryEffect::less,
                       {"freeze_parameters", "freeze_parameters_ratio", "freeze_llm", "lisa_activated_layers"});
  file.leave_out_if_on(MemoryEffect::unknown, {"use_galore", "sequence_parallel_size", "tuner_backend", "device_map",
                                               "task_type", "teacher_model", "tensor_model_parallel_size",
                                               "pipeline_model_parallel_size", "expert_model_parallel_size"});
}

}  // namespace rankcast
