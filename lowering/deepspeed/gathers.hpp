// The operations behind the coordinator's script. As in DeepSpeed, a side stream copies in, packs and unpacks, while
// the collectives run on a stream of their own, so that compute waits for what it needs and not for what is prefetched.
#pragma once

#include <array>
#include <vector>

#include "lowering/deepspeed/coordinator.hpp"

namespace rankcast::zero {

/// A script with the buffers and events of its gathers, some of which a forward pass begins and a backward pass ends.
struct ScriptRun {
  struct InFlight {
    EventId done = kNone;
    Operand staging;  // rank-major; absent where each member is gathered into its own buffer
    Operand scales, dequantized;
  };
  FetchScript script;
  std::vector<InFlight> gathers;
};

class Gatherer {
 public:
  Gatherer(Engine& engine, const ShardedWeights& weights);

  /// Where kernels read a parameter. One that a single rank holds on its device is read in its shard.
  [[nodiscard]] Operand whole(LocalId parameter) const;
  void perform(ScriptRun& run, std::size_t hook);

  /// On the compute stream, outside any script.
  void gather_now(LocalId parameter);
  void release(LocalId parameter);
  void release_secondaries(const FetchScript& script);
  /// Later gathers see the shards that the compute stream has updated.
  void follow_compute();

 private:
  /// The ranks of a gather, and what each contributes.
  struct Source {
    GroupId group = kNone;
    Count ranks = 1, index = 0;
    Operand shard;
  };

  [[nodiscard]] bool aliased(LocalId parameter) const;
  [[nodiscard]] bool quantizes(const Gather& gather) const;
  Source source_of(LocalId parameter, bool secondary);
  void bring_shard(const Gather::Member& member, const Operand& shard, const Operand& destination);
  void start_read(LocalId parameter, std::int32_t slot);
  void launch(const Gather& gather, ScriptRun::InFlight& flight);
  void launch_separately(const Gather& gather, Stream collective_stream);
  void gather_by_node(const Source& source, const Operand& input, const Operand& whole);
  void launch_staged(const Gather& gather, ScriptRun::InFlight& flight);
  void await(ScriptRun& run, const FetchAction& action);
  void unpack(const Gather& gather, const ScriptRun::InFlight& flight);
  void finish(const ScriptRun::InFlight& flight);
  void leave_to_autograd(LocalId parameter);
  void keep_secondary(LocalId parameter);

  Engine& engine_;
  const ShardedWeights& weights_;
  Stream side_;
  std::vector<Operand> gathered_, secondary_, saved_;  // by parameter
  std::array<EventId, 3> recent_fetches_{};            // the host never has more than these unfinished
  std::vector<EventId> reads_;                         // by swap buffer
};

}  // namespace rankcast::zero
