// A rank's place in the job, numbered as in megatron/core/parallel_state.py, initialize_model_parallel; DeepSpeed and
// PyTorch's device meshes agree. Pipeline stages are the slowest axis, and the ranks of a stage form two meshes, each
// listed here from its fastest axis on:
//
//   dense   tensor x context x data                attention, dense MLPs, routers and shared experts
//   expert  expert tensor x expert x expert data   routed experts
//
// No collective converts between the two: a rank routes the tokens that it has.
#pragma once

#include "model/scenario.hpp"
#include "program/group.hpp"

namespace rankcast {

class Placement {
 public:
  Placement(const Scenario& scenario, Rank rank);

  [[nodiscard]] Rank rank() const { return rank_; }
  /// This rank's group, for any axis of the meshes.
  [[nodiscard]] Group group(GroupRole role) const;
  [[nodiscard]] Rank size(GroupRole role) const { return group(role).size; }
  [[nodiscard]] Rank index(GroupRole role) const { return group(role).index_of(rank_); }
  /// Which share of the global batch it trains on; context-parallel ranks have the same.
  [[nodiscard]] Rank batch_index() const { return index(GroupRole::data) / cp_; }

  /// `role` is forward_link or backward_link. The pipeline is a ring, as interleaving needs.
  [[nodiscard]] Group outgoing(GroupRole role) const;
  [[nodiscard]] Group incoming(GroupRole role) const;

  /// Its experts get the rows of each layer's busiest rank, which no real rank need do.
  [[nodiscard]] Placement as_busiest() const {
    Placement pacer = *this;
    pacer.busiest_ = true;
    return pacer;
  }
  [[nodiscard]] bool busiest() const { return busiest_; }

 private:
  [[nodiscard]] Group axis(GroupRole role, Rank stride, Rank size) const;
  [[nodiscard]] Rank stage_neighbour(Rank steps) const;

  Rank rank_, gpus_, tp_, cp_, pp_, ep_, expert_tp_, data_, shard_, secondary_, node_;
  bool data_before_experts_;
  bool busiest_ = false;
};

}  // namespace rankcast
