// ZeRO-3's parameter coordinator: what is gathered, prefetched, kept and released at each hook of one micro-batch. It
// decides and emits nothing; gathers.hpp turns its script into operations.
#pragma once

#include <vector>

#include "lowering/deepspeed/module_hooks.hpp"
#include "lowering/deepspeed/shards.hpp"

namespace rankcast::zero {

/// Parameters that one launch brings in. They have the same type and the same ranks.
struct Gather {
  struct Member {
    LocalId parameter = kNone;
    std::int32_t slot = kNone;  // the swap buffer that a shard on NVMe passes through
    bool read_ahead = false;    // the read has begun
  };
  std::vector<Member> members;
  bool secondary = false;  // from hpZ's second partition
};

struct FetchAction {
  enum class Kind : std::uint8_t {
    launch,  // subject: gather
    await,   // one parameter in flight. subject: its gather if it is the first member awaited. detail: awaits so far
    finish,  // subject: gather. Follows the await of its last member.
    join,    // compute waits for all that has been awaited or copied to the device
    keep_secondary,     // subject: parameter
    release,            // subject: parameter
    leave_to_autograd,  // subject: parameter. A release that frees nothing, because autograd has saved a view.
    drop_saved,         // subject: parameter. Autograd lets go of that view.
    read_ahead,         // subject: parameter. detail: the swap buffer
  };
  Kind kind = Kind::launch;
  std::int32_t subject = kNone;
  std::int32_t detail = 0;
};

/// A hook is a hook point of the forward pass, a hook point of the backward pass or, last, the end of that pass.
struct FetchScript {
  std::vector<Gather> gathers;
  std::vector<FetchAction> actions;
  std::vector<std::int32_t> hook_starts;  // into `actions`, with an end
  std::vector<LocalId> secondaries;       // that exist at the end

  [[nodiscard]] std::span<const FetchAction> at(std::size_t hook) const {
    return std::span(actions).subspan(hook_starts[hook], hook_starts[hook + 1] - hook_starts[hook]);
  }
};

enum class TraceState : std::uint8_t {
  recording,       // the job's first micro-batch: no prefetch, and nothing is kept
  complete,        // the order of modules is known
  with_secondary,  // and an earlier micro-batch of the step has made hpZ's partitions
};

/// Persistent parameters are present throughout; all others are absent at both ends.
FetchScript coordinate_fetches(const Engine& engine, const ModuleHooks& hooks, const std::vector<Shard>& shards,
                               TraceState state);

}  // namespace rankcast::zero
