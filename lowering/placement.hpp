// A rank's place in the job. Ranks are numbered as Megatron, DeepSpeed and PyTorch's device meshes all number them:
// tensor parallelism fastest, then context, data and pipeline parallelism. Expert groups reuse the data-parallel ranks.
#pragma once

#include "model/scenario.hpp"
#include "program/group.hpp"

namespace rankcast {

class Placement {
 public:
  Placement(const Scenario& scenario, Rank rank);

  [[nodiscard]] Rank rank() const { return rank_; }
  /// This rank's group, for any role but the links.
  [[nodiscard]] Group group(GroupRole role) const;
  [[nodiscard]] Rank size(GroupRole role) const { return group(role).size; }
  [[nodiscard]] Rank index(GroupRole role) const { return group(role).index_of(rank_); }
  /// Which share of the global batch it trains on; context-parallel ranks have the same.
  [[nodiscard]] Rank batch_index() const { return index(GroupRole::data) / cp_; }

  /// `role` is forward_link or backward_link. The pipeline is a ring, as interleaving needs.
  [[nodiscard]] Group outgoing(GroupRole role) const;
  [[nodiscard]] Group incoming(GroupRole role) const;

 private:
  [[nodiscard]] Group axis(GroupRole role, Rank stride, Rank size) const;
  [[nodiscard]] Rank stage_neighbour(Rank steps) const;

  Rank rank_, gpus_, tp_, cp_, pp_, ep_, data_, shard_, secondary_, node_;
  bool data_before_experts_;
};

}  // namespace rankcast
