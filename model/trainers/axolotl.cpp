// The keys and defaults are those of axolotl 0.19 (utils/schemas/ and integrations/).
#include <algorithm>
#include <array>
#include <string>
#include <string_view>

#include "base/quantity.hpp"
#include "model/trainers/fsdp.hpp"
#include "model/trainers/training_arguments.hpp"

namespace rankcast {
namespace {

void read_axolotl_adapter(ForeignFile& file) {
  const std::string adapter = file.word("adapter");
  if (adapter != "lora" && adapter != "qlora") return file.leave_out_if_on(MemoryEffect::unknown, {"adapter"});
  if (!file.states("lora_r")) file.refuse("lora_r", "is missing", "Give the rank of the adapters");
  file.take("lora_rank", "lora_r");
  file.take_if_on("lora_targets", "lora_target_linear", "all");
  take_lora_targets(file, "lora_target_modules");
  take_adapter_options(file, "lora_modules_to_save", "peft_use_dora", "lora_target_parameters");
  take_quantisation(file);
  file.take_if_on("quantize_experts", "quantize_moe_experts", true);
  if (adapter == "qlora") file.take("base_bits", "adapter", 4);
}

/// The model is loaded in bf16, and axolotl undoes PEFT's upcast of a quantised one (loaders/model.py). Its own
/// fsdp2_prepare_model, unlike accelerate's, makes no fp32 shards either.
void read_axolotl_precision(ForeignFile& file, const JobSoFar& job) {
  for (const char* path : {"fp16", "float16"}) file.take_if_on("precision", path, "fp16");
  file.take_if_on("precision", "float32", "fp32");
  const bool adapters = file.taken("lora_rank") != nullptr, alone = trains_under_ddp(file, job);
  if (adapters && alone) file.assume("load_dtype", "bf16", "axolotl casts back what PEFT widens");
  if (adapters && states_fsdp2(file)) file.assume("adapter_dtype", "bf16", "axolotl gives FSDP2 one type");
  const bool stays_as_loaded = alone ? !adapters : states_fsdp2(file);
  if (!stays_as_loaded || file.is_on("fp8")) return;
  file.take_if_on("precision", "bf16", "bf16_pure");
  if (!file.states("bf16"))
    file.assume("precision", "bf16_pure", "axolotl loads the model in bf16, and nothing keeps fp32 weights");
}

void read_axolotl_kernels(ForeignFile& file) {
  file.take_if_on("attention", "flash_attention", "flash");
  file.take_if_on("attention", "sdp_attention", "sdpa");
  file.take_if_on("attention", "eager_attention", "eager");
  for (const char* path : {"liger_rms_norm", "liger_glu_activation", "liger_swiglu"})
    file.take_if_on("kernels", path, "fused");
  for (const char* path : {"liger_fused_linear_cross_entropy", "cut_cross_entropy"})
    file.take_if_on("loss", path, "fused_linear_ce");
  file.take_if_on("loss", "chunked_cross_entropy", "chunked_ce");
  for (const char* path : {"liger_cross_entropy", "flash_attn_cross_entropy"})
    file.take_if_on("loss", path, "fused_ce");
  file.take_if_on("tiled_mlp", "tiled_mlp", true);
  if (file.is_on("tiled_mlp")) file.take("mlp_tiles", "tiled_mlp_num_shards");
  if (file.word("gradient_checkpointing").starts_with("offload"))
    file.take("activation_offload", "gradient_checkpointing", true);
  if (const std::string experts = file.word("experts_implementation"); experts == "eager") {
    file.take("experts", "experts_implementation", "loop");
  } else if (!experts.empty() && experts != "grouped_mm") {
    file.leave_out("experts_implementation", experts == "batched_mm" ? MemoryEffect::more : MemoryEffect::less,
                   "of grouped matmuls", "experts");
  }
}

void read_axolotl_plugins(ForeignFile& file) {
  // Those whose own keys are read here, and those that only log or evaluate.
  constexpr auto kKnown = std::to_array<std::string_view>({"CutCrossEntropyPlugin", "LigerPlugin", "KernelsPlugin",
                                                           "ExpertParallelPlugin", "LMEvalPlugin", "SwanLabPlugin"});
  for (const Value& plugin : file.at("plugins").items()) {
    const std::string path = plugin.is_text() ? plugin.as_text() : shown(plugin);
    const std::string name = path.substr(path.rfind('.') + 1);
    if (name == kKnown.front() && !file.states("cut_cross_entropy")) file.take("loss", "plugins", "fused_linear_ce");
    if (std::ranges::find(kKnown, name) == kKnown.end())
      file.leave_out({"the plugin " + shown(name), MemoryEffect::unknown, "without it"});
  }
}

void read_axolotl_layout(ForeignFile& file) {
  file.take("tp", "tensor_parallel_size");
  file.take("cp", "context_parallel_size");
  file.take("cp", "sequence_parallel_degree");
  if (file.count_or("dp_replicate_size", 1) > 1 && file.count_or("dp_shard_size", 1) > 1) {
    file.take("shard_group", "dp_shard_size",
              file.count_or("dp_shard_size", 1) * file.count_or("context_parallel_size", 1));
  }
  if (const Setting* cp = file.taken("cp"); cp != nullptr && cp->value != 1 && file.is_on("deepspeed"))
    file.leave_out(std::string(cp->written_as), MemoryEffect::small, "of Ulysses, not of ring attention", "cp");
  // Without FSDP all but the experts is replicated, which is stage 0.
  if (file.count_or("expert_parallel_size", 1) > 1) {
    file.take("ep", "expert_parallel_size");
    file.leave_out({"DeepEP", MemoryEffect::small, "of an all-to-all", "ep"});
  }
}

void read_axolotl_batch(ForeignFile& file) {
  file.take("seq_len", "sequence_len");
  file.assume("seq_len", 512, "axolotl's default");
  file.take_if_on("packing", "sample_packing", true);
  file.take("micro_batch", "micro_batch_size");
  if (file.states("batch_size") && !file.states("gradient_accumulation_steps")) {
    const Count micro = std::max<Count>(file.count_or("micro_batch_size", 1), 1);
    file.take("grad_accum", "batch_size", file.count_or("batch_size", 1) / micro);
  }
}

void leave_out_axolotl_keys(ForeignFile& file) {
  using enum MemoryEffect;
  file.leave_out_if_on(none, {"batch_flattening"});
  file.leave_out_if_on(small, {"use_kernels", "fused_attn_kernel", "fp32_norms", "relora",
                               "model_config.output_router_logits", "bnb_config_kwargs"});
  file.leave_out_if_on(less_activations, {"flex_attention", "xformers_attention", "sage_attention", "lora_mlp_kernel",
                                          "lora_qkv_kernel", "lora_o_kernel", "use_scattermoe", "use_sonicmoe"});
  file.leave_out_if_on(less, {"unfrozen_parameters", "lisa_n_layers", "peft_layers_to_transform", "layer_offloading"});
  file.leave_out_if_on(
      more, {"peft_layer_replication", "peft_trainable_token_indices", "qat", "selective_checkpointing", "use_eaft"});
  file.leave_out_if_on(unknown,
                       {"gptq", "process_reward_model", "trainer_cls", "deepcompile", "lora_rank_pattern",
                        "llama4_linearized_experts", "overrides_of_model_config", "base_model_config", "use_onebitllms",
                        "nonexpert_quantization", "device_map", "max_memory", "gpu_memory_limit"});
  for (const auto& [key, value] : file.at("model_config").members()) {
    if (key != "output_router_logits" && key != "use_cache")
      file.leave_out({"model_config." + shown(key), unknown, "of the model's own config"});
  }
}

}  // namespace

void read_axolotl(ForeignFile& file, const JobSoFar& job) {
  file.take_path("model", "base_model");
  if (file.word("rl") == "grpo") take_generated_length(file, "sequence_len", "trl.max_completion_length");
  read_axolotl_batch(file);
  read_axolotl_adapter(file);
  file.take_if_on("objective", "reward_model", "reward");
  if (file.word("rl") == "grpo") {
    read_generation(file, "trl.",
                    {.engine = "vllm.gpu_memory_utilization",
                     .usual_share = 0.9,
                     .sleep = "vllm_enable_sleep_mode",
                     .colocates = false});
  } else {
    take_preference_method(file, "rl");
  }
  read_axolotl_precision(file, job);
  read_axolotl_kernels(file);
  read_axolotl_plugins(file);
  read_axolotl_layout(file);
  take_optimizer(file, "optimizer");
  read_training_arguments(file, 1, job);
  leave_out_axolotl_keys(file);
}

}  // namespace rankcast
