#include "lowering/placement.hpp"

#include <algorithm>
#include <numeric>
#include <stdexcept>

namespace rankcast {

Placement::Placement(const Scenario& scenario, Rank rank)
    : rank_(rank),
      gpus_(static_cast<Rank>(scenario.gpus)),
      tp_(static_cast<Rank>(scenario.tp)),
      cp_(static_cast<Rank>(scenario.cp)),
      pp_(static_cast<Rank>(scenario.pp)),
      ep_(static_cast<Rank>(scenario.ep)),
      expert_tp_(std::gcd(static_cast<Rank>(scenario.expert_tp), gpus_ / pp_)),  // unchecked without experts
      data_(gpus_ / (tp_ * pp_)),
      shard_(scenario.shard_group > 0 ? static_cast<Rank>(scenario.shard_group) : data_),
      secondary_(static_cast<Rank>(scenario.deepspeed.hpz_partition_size)),
      node_(std::gcd(data_, std::max<Rank>(1, static_cast<Rank>(scenario.gpus_per_node) / tp_))),
      data_before_experts_(scenario.deepspeed.data_before_expert_parallelism) {}

Group Placement::axis(GroupRole role, Rank stride, Rank size) const {
  return {role, rank_ - rank_ / stride % size * stride, stride, size};
}

Group Placement::group(GroupRole role) const {
  const Rank stage_size = tp_ * data_;
  switch (role) {
    case GroupRole::world:
      return axis(role, 1, gpus_);
    case GroupRole::data:
      return axis(role, tp_, data_);
    case GroupRole::tensor:
      return axis(role, 1, tp_);
    case GroupRole::context:
      return axis(role, tp_, cp_);
    case GroupRole::pipeline:
      return axis(role, stage_size, pp_);
    case GroupRole::expert_tensor:
      return axis(role, 1, expert_tp_);
    case GroupRole::expert_mesh:
      return axis(role, 1, expert_tp_ * ep_);
    case GroupRole::expert:
      return axis(role, data_before_experts_ ? stage_size / ep_ : expert_tp_, ep_);
    case GroupRole::expert_data:
      return axis(role, data_before_experts_ ? expert_tp_ : expert_tp_ * ep_, stage_size / (expert_tp_ * ep_));
    case GroupRole::shard:
      return axis(role, tp_, shard_);
    case GroupRole::replica:
      return axis(role, tp_ * shard_, data_ / shard_);
    case GroupRole::secondary:
      return axis(role, tp_, secondary_);
    case GroupRole::node:
      return axis(role, tp_, node_);
    case GroupRole::rail:
      return axis(role, tp_ * node_, data_ / node_);
    case GroupRole::tied_weights:
    case GroupRole::forward_link:
    case GroupRole::backward_link:
    case GroupRole::mirror:
    case GroupRole::other:
      break;
  }
  throw std::logic_error("this group is no axis of a mesh");
}

Rank Placement::stage_neighbour(Rank steps) const { return (rank_ + steps * tp_ * data_ + gpus_) % gpus_; }

Group Placement::outgoing(GroupRole role) const {
  return {role, rank_, stage_neighbour(role == GroupRole::forward_link ? 1 : -1) - rank_, 2};
}

Group Placement::incoming(GroupRole role) const {
  const Rank sender = stage_neighbour(role == GroupRole::forward_link ? -1 : 1);
  return {role, sender, rank_ - sender, 2};
}

}  // namespace rankcast
