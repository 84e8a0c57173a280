#include "model/trainers/fsdp.hpp"

#include <algorithm>
#include <array>

#include <fmt/core.h>

namespace rankcast {
namespace {

std::string fsdp_path(const ForeignFile& file, std::string_view name) {
  const std::string plain = fmt::format("fsdp_config.{}", name);
  return file.states(plain) ? plain : fmt::format("fsdp_config.fsdp_{}", name);
}

struct ShardingStrategy {
  std::string_view name;
  std::string_view number;  // in older files
  int stage;
  bool within_node;
};

// A name that starts with another comes before it.
constexpr auto kShardingStrategies = std::to_array<ShardingStrategy>({
    {"hybrid_shard_zero2", "5", 2, true},
    {"hybrid_shard", "4", 3, true},
    {"no_shard", "3", 0, false},
    {"shard_grad_op", "2", 2, false},
    {"full_shard", "1", 3, false},
    {"true", "true", 3, false},
    {"false", "false", 2, false},
});

void read_fsdp_strategy(ForeignFile& file, const JobSoFar& job) {
  for (const std::string& path :
       {fsdp_path(file, "reshard_after_forward"), fsdp_path(file, "sharding_strategy"), std::string("fsdp")}) {
    const std::string word = file.word(path);
    const auto strategy = std::ranges::find_if(kShardingStrategies, [&](const ShardingStrategy& each) {
      return word == each.number || word.find(each.name) != std::string::npos;
    });
    if (strategy == kShardingStrategies.end()) {
      if (!word.empty() && path != "fsdp")
        file.refuse(path, "is no sharding strategy", "Use FULL_SHARD, SHARD_GRAD_OP or HYBRID_SHARD");
      continue;
    }
    if (strategy->stage == 0) file.take("framework", path, "ddp");
    file.take("zero_stage", path, strategy->stage);
    const Count gpus =
        job.settings.count("gpus", file.taken("gpus") != nullptr ? file.taken("gpus")->value.as_integer() : 0);
    const Count nodes = job.settings.count("nodes", file.count_or("num_machines", 1));
    const Count each = nodes > 1 && gpus >= nodes ? std::min(gpus / nodes, job.gpus_per_node) : job.gpus_per_node;
    if (strategy->within_node && gpus > each) file.take("shard_group", path, each);
    return;
  }
}

void read_fsdp_units(ForeignFile& file) {
  const std::string path = fsdp_path(file, "auto_wrap_policy");
  if (const std::string policy = file.word(path); policy == "no_wrap" || policy == "transformer_based_wrap") {
    file.take("fsdp_wrap", path, policy == "no_wrap" ? "none" : "layer");
  } else if (!policy.empty()) {
    file.leave_out(path, MemoryEffect::unknown, "of one unit a layer", "fsdp_wrap");
    file.assume("fsdp_wrap", "layer", "the nearest to the file's policy");
  }
}

/// Prefetching changes by one the number of layers that are gathered at a time.
void leave_out_fsdp_tuning(ForeignFile& file) {
  const auto expect = [&](std::string_view name, std::string_view usual, MemoryEffect effect, const char* nearest) {
    const std::string path = fsdp_path(file, name);
    if (file.states(path) && file.word(path) != usual) file.leave_out(path, effect, nearest);
  };
  if (const std::string path = fsdp_path(file, "backward_prefetch");
      file.states(path) && file.taken("framework")->value == "fsdp1") {
    file.take("backward_prefetch", path, file.word(path) == "backward_pre");
    if (file.word(path) == "backward_post")
      file.leave_out(path, MemoryEffect::small, "of NO_PREFETCH", "backward_prefetch");
  }
  expect("forward_prefetch", "false", MemoryEffect::small, "without it");
  expect("limit_all_gathers", "true", MemoryEffect::more, "with it");
  file.leave_out_if_on(MemoryEffect::more, {fsdp_path(file, "ignored_modules")});
}

Count fsdp_version_of(const ForeignFile& file, Count otherwise) {
  return file.count_or("fsdp_version", file.count_or(fsdp_path(file, "version"), otherwise));
}

}  // namespace

bool states_fsdp2(const ForeignFile& file) {
  return (file.is_on("fsdp") || file.is_on("fsdp_config")) && fsdp_version_of(file, 1) == 2;
}

void read_fsdp(ForeignFile& file, std::string_view reason, Count default_version, const JobSoFar& job) {
  if (file.at("fsdp_config").is_text())
    file.leave_out("fsdp_config", MemoryEffect::unknown,
                   "without that file; state zero_stage, offload_param and recompute", "zero_stage");
  read_fsdp_strategy(file, job);
  file.take("framework", reason, fsdp_version_of(file, default_version) == 1 ? "fsdp1" : "fsdp2");
  for (const char* key : {"offload_param", "offload_optimizer"}) {
    file.take_if_on(key, fsdp_path(file, "offload_params"), "cpu");
    file.take_if_on(key, fsdp_path(file, "cpu_offload"), "cpu");
    if (file.word("fsdp").find("offload") != std::string::npos) file.take(key, "fsdp", "cpu");
  }
  file.take("pin_memory", fsdp_path(file, "cpu_offload_pin_memory"));
  file.take("zero_init", fsdp_path(file, "cpu_ram_efficient_loading"));
  file.take_if_on("recompute", fsdp_path(file, "activation_checkpointing"), "full");
  read_fsdp_units(file);
  leave_out_fsdp_tuning(file);
}

}  // namespace rankcast
