#include "model/specs/sharding.hpp"

#include <fmt/core.h>

namespace rankcast {

ShardingPolicy sharding_policy(const Scenario& job) {
  const int stage = job.zero_stage;
  switch (job.spec().sharding) {
    case Sharding::zero:
      return {.kind = stage == 3 ? PolicyKind::zero3 : PolicyKind::zero_replicated,
              .shards_weights = stage == 3,
              .shards_gradients = stage >= 2,
              .shards_state = stage >= 1 || job.pp > 1,  // the pipeline's BF16_Optimizer shards in stage 0 too
              .reduces_every_micro_batch = stage >= 2,
              .gathers_after_step = stage == 1 || stage == 2,
              .uneven_partitions = stage == 1 || stage == 2};
    case Sharding::flat_units:
    case Sharding::per_parameter:
      return {.kind = PolicyKind::fsdp,
              .shards_weights = true,
              .shards_gradients = true,
              .shards_state = true,
              .shards_by_rows = job.spec().sharding == Sharding::per_parameter,
              .shard_is_master = true};
    case Sharding::gradient_buffers:
      return {.kind = PolicyKind::gradient_buffers,
              .shards_state = stage > 0,
              .permanent_gradients = true,
              .gathers_after_step = stage > 0};
    case Sharding::none:
      break;
  }
  return {};
}

std::string short_sharding_name(const Scenario& job) {
  const FrameworkSpec& spec = job.spec();
  if (spec.has_zero_config()) return fmt::format("ZeRO-{}", job.zero_stage);
  if (spec.wraps_modules()) return fmt::format("{} stage {}", spec.title, job.zero_stage);
  const bool whole = spec.sharding == Sharding::gradient_buffers && job.zero_stage == 0;
  return fmt::format("{}{}", spec.title, whole ? ", whole optimizer" : "");
}

std::string sharding_name(const Scenario& job) {
  const FrameworkSpec& spec = job.spec();
  if (spec.has_zero_config()) return fmt::format("{} ZeRO-{}", spec.title, job.zero_stage);
  if (spec.wraps_modules()) return fmt::format("{}{}", spec.title, job.zero_stage == 2 ? " keeping parameters" : "");
  return fmt::format("{}{}", spec.title, job.zero_stage > 0 ? " with the distributed optimizer" : "");
}

}  // namespace rankcast
