// What a job's data-parallel policy does with weights, gradients and optimizer state.
#pragma once

#include <cstdint>
#include <string>

#include "model/scenario.hpp"

namespace rankcast {

enum class PolicyKind : std::uint8_t { ddp, zero_replicated, zero3, fsdp, gradient_buffers };

struct ShardingPolicy {
  PolicyKind kind = PolicyKind::ddp;
  bool shards_weights = false;    // between their uses
  bool shards_gradients = false;  // between micro-batches
  bool shards_state = false;
  bool shards_by_rows = false;             // each parameter by itself, and not a flat buffer of several
  bool shard_is_master = false;            // the optimizer updates the very shard that is gathered
  bool permanent_gradients = false;        // matmuls add their weight gradients into a buffer that is never freed
  bool reduces_every_micro_batch = false;  // whatever the training loop asks
  bool gathers_after_step = false;         // the new weights, of which every rank keeps all
  bool uneven_partitions = false;          // each rank owns other tensors, and so does other work

  bool operator==(const ShardingPolicy&) const = default;
};

ShardingPolicy sharding_policy(const Scenario& job);

/// "ZeRO-3", "FSDP2 stage 2": for tables.
std::string short_sharding_name(const Scenario& job);
/// "DeepSpeed ZeRO-3", "FSDP2 keeping parameters": for sentences.
std::string sharding_name(const Scenario& job);

}  // namespace rankcast
