#include <algorithm>

#include <fmt/core.h>

#include "base/document.hpp"
#include "model/trainers/foreign_file.hpp"
#include "model/trainers/fsdp.hpp"
#include "model/trainers/trainers.hpp"

namespace rankcast {
namespace {

void read_accelerate_deepspeed(ForeignFile& file) {
  const auto path = [](const char* name) { return fmt::format("deepspeed_config.{}", name); };
  file.take("framework", "distributed_type", "deepspeed");
  file.take_path("deepspeed", path("deepspeed_config_file"));
  file.take("zero_stage", path("zero_stage"));
  file.take("grad_accum", path("gradient_accumulation_steps"));
  file.take("grad_clip", path("gradient_clipping"));
  for (const char* key : {"offload_optimizer", "offload_param"}) {
    const std::string device = fmt::format("{}_device", path(key));
    file.take(key, device);
    if (file.word(device) == "nvme") file.take("nvme_path", fmt::format("{}_nvme_path", path(key)));
  }
  if (file.count_or(path("zero_stage"), 3) == 3) file.take("zero_init", path("zero3_init_flag"));
  if (file.is_on(path("deepspeed_config_file"))) return;

  // accelerate writes this config itself, with no bucket sizes: DeepSpeed's defaults hold, not the Trainer's.
  Value config = Value::object();
  set_at(config, "zero_optimization.stage3_gather_16bit_weights_on_model_save",
         file.is_on(path("zero3_save_16bit_model")));
  if (const Value& type = file.at(path("seq_parallel_communication_data_type")); !type.is_null()) {
    config["seq_parallel_communication_data_type"] = type;
  }
  file.assume("deepspeed", config, "accelerate makes it");
  file.assume("zero_stage", 2, "accelerate's default");
}

void read_accelerate_megatron(ForeignFile& file) {
  const auto path = [](const char* name) { return fmt::format("megatron_lm_config.megatron_lm_{}", name); };
  file.take("framework", "distributed_type", "megatron");
  file.take("tp", path("tp_degree"));
  file.take("pp", path("pp_degree"));
  file.take("grad_accum", path("num_micro_batches"));
  file.take("grad_clip", path("gradient_clipping"));
  file.take("sequence_parallel", path("sequence_parallelism"));
  file.take_if_on("recompute", path("recompute_activations"), "selective");
  file.take_if_on("zero_stage", path("use_distributed_optimizer"), 1);
}

void read_accelerate_mesh(ForeignFile& file) {
  const auto path = [](const char* name) { return fmt::format("parallelism_config.parallelism_config_{}", name); };
  const auto degree = [&](const char* name) { return file.count_or(path(name), 1); };
  if (degree("tp_size") > 1) file.take("tp", path("tp_size"));
  for (const auto& [name, kind] : {std::pair{"cp_size", "ring"}, {"sp_size", "ulysses"}}) {
    if (degree(name) <= 1) continue;
    file.take("cp", path(name));
    file.take("cp_kind", path(name), kind);
  }
  if (degree("dp_replicate_size") > 1 && degree("dp_shard_size") > 1) {
    file.take("shard_group", path("dp_shard_size"), degree("dp_shard_size") * std::max<Count>(degree("cp_size"), 1));
  }
}

}  // namespace

bool is_accelerate_config(const Value& document) {
  return document.find("distributed_type") != nullptr || document.find("compute_environment") != nullptr;
}

FoundSettings read_accelerate_config(const Value& document, const std::string& name, const JobSoFar& job) {
  ForeignFile file(document, name, SettingSource::accelerate);
  if (!is_accelerate_config(document))
    file.refuse("distributed_type", "is missing", "Give a file that `accelerate config` wrote");
  file.take("gpus", "num_processes");
  if (file.states("num_processes") || file.count_or("num_machines", 1) > 1) file.take("nodes", "num_machines");
  if (file.is_on("mixed_precision")) file.take("precision", "mixed_precision");
  if (file.states("mixed_precision")) file.assume("precision", "fp32", "accelerate's mixed_precision is off");
  if (file.is_on("dynamo_config.dynamo_backend")) file.take("kernels", "dynamo_config.dynamo_backend", "compiled");
  read_accelerate_mesh(file);

  const std::string type = file.word("distributed_type");
  if (type == "deepspeed") {
    read_accelerate_deepspeed(file);
  } else if (type == "fsdp") {
    read_fsdp(file, "distributed_type", 1, job);
    file.assume("fsdp_wrap", "none", "accelerate wraps no layer unless fsdp_auto_wrap_policy says so");
  } else if (type == "megatron_lm") {
    read_accelerate_megatron(file);
  } else if (type == "multi_gpu" || !file.is_on("distributed_type")) {
    // Not stated: a trainer's own deepspeed or fsdp key takes over from plain data parallelism.
    if (!file.is_on("distributed_type")) file.take("gpus", "distributed_type", 1);
  } else {
    file.refuse("distributed_type", "is not modelled", "Use DEEPSPEED, FSDP, MULTI_GPU, MEGATRON_LM or NO");
  }
  return file.findings("accelerate");
}

}  // namespace rankcast
