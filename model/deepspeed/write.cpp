#include <algorithm>
#include <type_traits>

#include <fmt/core.h>

#include "base/document.hpp"
#include "base/quantity.hpp"
#include "base/text.hpp"
#include "model/deepspeed/fields.hpp"
#include "model/deepspeed/read.hpp"
#include "model/resolve.hpp"
#include "model/scenario_names.hpp"
#include "model/specs/optimizer.hpp"

namespace rankcast {
namespace {

/// A block that nothing uses is left out, unless the user wrote it.
bool is_idle_block(std::string_view path, const Scenario& scenario) {
  const auto is_idle = [&](std::string_view block, bool used) {
    return path.starts_with(block) && !used && !value_at(scenario.deepspeed.written, block).is_object();
  };
  const DeepSpeedConfig& config = scenario.deepspeed;
  const bool own_leaves = config.leaf_classes != DeepSpeedConfig().leaf_classes || !config.leaf_names.empty() ||
                          !config.leaf_name_suffixes.empty();
  // DeepSpeed 0.20 refuses this key whatever its value.
  if (path == "zero_optimization.mics_hierarchical_params_gather")
    return !config.mics_hierarchical_params_gather && value_at(config.written, path).is_null();
  return is_idle("zero_optimization.offload_param", scenario.offload_param != Offload::none) ||
         is_idle("zero_optimization.offload_optimizer", scenario.offload_optimizer != Offload::none) ||
         is_idle("zero_optimization.leaf_module", own_leaves) ||
         is_idle("aio", scenario.offload_param == Offload::nvme || scenario.offload_optimizer == Offload::nvme);
}

void write_zero(const Scenario& scenario, Value& config) {
  set_at(config, "zero_optimization.stage", scenario.zero_stage);
  set_at(config, "zero_optimization.overlap_comm", scenario.overlap_comm);
  for (const auto& [key, device] :
       {std::pair{"offload_optimizer", scenario.offload_optimizer}, {"offload_param", scenario.offload_param}}) {
    const std::string block = fmt::format("zero_optimization.{}", key);
    if (is_idle_block(block, scenario)) continue;
    set_at(config, block + ".device", name_of(device));
    set_at(config, block + ".pin_memory", scenario.pin_memory);
    if (device == Offload::nvme && !scenario.nvme_path.empty())
      set_at(config, block + ".nvme_path", scenario.nvme_path);
  }
  visit_deepspeed_fields(scenario.deepspeed,
                         [&]<class Field>(std::string_view path, const Field& field, const auto&...) {
                           if (is_idle_block(path, scenario)) return;
                           if constexpr (std::is_arithmetic_v<Field>) {
                             set_at(config, path, field);
                           } else {
                             set_at(config, path, Value::list_of(field));
                           }
                         });
  if (scenario.deepspeed.loco && !value_at(config, "zero_optimization.zeropp_loco_param").is_object()) {
    set_at(config, "zero_optimization.zeropp_loco_param", Value::object({{"err_beta", 0.8}, {"reset_T", 1024}}));
  }
}

/// Sets a key that is in use, or that the user wrote.
void write_if(bool used, Value& config, std::string_view path, Value value) {
  if (used || !value_at(config, path).is_null()) set_at(config, path, std::move(value));
}

void write_layout(const Scenario& scenario, Value& config) {
  const bool auto_ep = scenario.ep > 1 && scenario.moe.num_experts == 0;
  write_if(scenario.shard_group > 0, config, "zero_optimization.mics_shard_size",
           scenario.shard_group > 0 ? scenario.shard_group : -1);
  write_if(scenario.tp > 1, config, "tensor_parallel.autotp_size", scenario.tp);
  write_if(scenario.cp > 1, config, "sequence_parallel_size", scenario.cp);
  write_if(scenario.pp > 1, config, "pipeline.stages", scenario.pp);
  write_if(auto_ep, config, "expert_parallel.enabled", auto_ep);
  write_if(auto_ep, config, "expert_parallel.autoep_size", scenario.ep);
  write_if(auto_ep, config, "expert_parallel.use_grouped_mm", scenario.experts == ExpertsKind::grouped);
}

void write_types(const Scenario& scenario, Value& config) {
  const DeepSpeedConfig& settings = scenario.deepspeed;
  const bool bf16 = scenario.compute_dtype() == DType::bf16, fp16 = scenario.compute_dtype() == DType::fp16;
  set_at(config, "bf16.enabled", bf16);
  set_at(config, "fp16.enabled", fp16);
  write_if(bf16 && settings.half_master_weights, config, "bf16.bf16_master_weights_and_grads",
           bf16 && settings.half_master_weights);
  write_if(settings.half_optimizer_states, config, "bf16.bf16_optimizer_states", settings.half_optimizer_states);
  write_if(fp16 && settings.half_master_weights, config, "fp16.fp16_master_weights_and_grads",
           fp16 && settings.half_master_weights);
  write_if(scenario.grad_dtype != scenario.compute_dtype(), config, "data_types.grad_accum_dtype",
           name_of(scenario.grad_dtype));
  write_if(false, config, "data_types.param_dtype", name_of(scenario.compute_dtype()));
  if (settings.communication_dtype)
    config[communication_dtype_key(scenario.cp)] = name_of(*settings.communication_dtype);
}

/// Without a block the training script builds the optimizer, and so it must for those that DeepSpeed lacks.
void write_optimizer(const Scenario& scenario, Value& config) {
  const bool muon = scenario.optimizer == OptimizerKind::muon;  // which only DeepSpeed itself can set up under ZeRO
  if (!muon && !config.at("optimizer").is_object()) return;
  if (!muon && !spec_of(scenario.optimizer).has_cpu_kernel) {
    config.erase("optimizer");
    return;
  }
  const std::string type = lower_case(shown(value_at(config, "optimizer.type")));
  if (muon) {
    if (type != "muon") config["optimizer"] = Value::object({{"type", "Muon"}});
  } else if (scenario.optimizer == OptimizerKind::lion) {
    if (type != "lion") config["optimizer"] = Value::object({{"type", "Lion"}});
  } else {
    const bool keeps_unmodelled = std::ranges::count(scenario.unmodelled, "optimizer", &Unmodelled::key) > 0;
    if (type != "adam" && type != "adamw" && !keeps_unmodelled)
      config["optimizer"] = Value::object({{"type", "AdamW"}});
    const bool torch_adam = scenario.optimizer != OptimizerKind::adamw_fused;
    write_if(torch_adam, config, "optimizer.params.torch_adam", torch_adam);
  }
  // "auto" stays, since the Trainer refuses a stated value that differs from its own.
  const auto write = [&](const char* path, Value value) {
    if (value_at(config, path) != "auto") set_at(config, path, std::move(value));
  };
  write("optimizer.params.lr", scenario.lr);
  write("optimizer.params.betas", Value::list({scenario.beta1, scenario.beta2}));
  write("optimizer.params.weight_decay", scenario.weight_decay);
}

// What is read beside the members of visit_deepspeed_fields().
constexpr std::string_view kOtherReadKeys =
    "train_batch_size train_micro_batch_size_per_gpu gradient_accumulation_steps gradient_clipping bf16.enabled "
    "bf16.bf16_master_weights_and_grads bf16.bf16_optimizer_states fp16.enabled fp16.fp16_master_weights_and_grads "
    "data_types.grad_accum_dtype data_types.param_dtype communication_data_type seq_parallel_communication_data_type "
    "optimizer.type optimizer.params.lr optimizer.params.betas optimizer.params.weight_decay "
    "optimizer.params.torch_adam zero_allow_untested_optimizer prescale_gradients gradient_predivide_factor "
    "gradient_allreduce_op tensor_parallel.autotp_size sequence_parallel_size pipeline.stages expert_parallel.enabled "
    "expert_parallel.autoep_size expert_parallel.use_grouped_mm";
constexpr std::string_view kOtherReadZeroKeys =
    "stage overlap_comm mics_shard_size allgather_bucket_size offload_optimizer.device offload_optimizer.pin_memory "
    "offload_optimizer.nvme_path offload_param.device offload_param.pin_memory offload_param.nvme_path "
    "zeropp_loco_param.err_beta zeropp_loco_param.reset_T";

}  // namespace

Value to_deepspeed_config(const Scenario& scenario) {
  Value config = scenario.deepspeed.written.is_object() ? scenario.deepspeed.written : Value::object();
  config["train_batch_size"] = scenario.global_batch();
  config["train_micro_batch_size_per_gpu"] = scenario.micro_batch;
  config["gradient_accumulation_steps"] = scenario.grad_accum;
  config["gradient_clipping"] = scenario.grad_clip;
  write_types(scenario, config);
  write_zero(scenario, config);
  write_layout(scenario, config);
  write_optimizer(scenario, config);
  return config;
}

Value stored_deepspeed_config(const Scenario& scenario) {
  constexpr Count kLargestExactInJson = Count{1} << 53;
  const Value whole = to_deepspeed_config(scenario);
  Value config = Value::object();
  for (const std::string& path : split(kOtherReadKeys, ' ')) copy_at(whole, path, config);
  for (const std::string& path : split(kOtherReadZeroKeys, ' ')) copy_at(whole, "zero_optimization." + path, config);
  visit_deepspeed_fields(scenario.deepspeed, [&](std::string_view path, const auto&...) {
    // Only a default that stands for no limit is so large.
    if (to_count(value_at(whole, path)).value_or(0) <= kLargestExactInJson) copy_at(whole, path, config);
  });
  if (scenario.deepspeed.loco && !value_at(config, "zero_optimization.zeropp_loco_param").is_object())
    set_at(config, "zero_optimization.zeropp_loco_param", Value::object());
  return config;
}

}  // namespace rankcast
