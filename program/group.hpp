#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "base/named.hpp"
#include "program/ids.hpp"

namespace rankcast {

enum class GroupRole : std::uint8_t {
  world,
  data,  // ranks that hold the same dense weights: data times context parallelism
  tensor,
  context,
  pipeline,
  expert,       // ranks that hold different experts and exchange tokens
  expert_data,  // ranks that hold the same experts
  shard,        // the part of `data` that shares one copy (HSDP, MiCS)
  replica,      // the same shard in each copy
  secondary,    // hpZ's partition
  node,         // the part of `data` on one node
  rail,         // the same place on each node
  tied_weights,
  forward_link,   // a sender, then the next pipeline rank
  backward_link,  // a sender, then the previous pipeline rank
  expert_tensor,  // ranks that hold shards of the same experts and see the same tokens
  expert_mesh,    // expert times expert_tensor
  mirror,         // the two copies of a stage under DualPipe
  other,          // a recorded group whose purpose is not known
};

constexpr auto names_of(GroupRole) {
  using enum GroupRole;
  return std::to_array<Named<GroupRole>>({{world, "world"},
                                          {data, "data"},
                                          {tensor, "tensor"},
                                          {context, "context"},
                                          {pipeline, "pipeline"},
                                          {expert, "expert"},
                                          {expert_data, "expert_data"},
                                          {shard, "shard"},
                                          {replica, "replica"},
                                          {secondary, "secondary"},
                                          {node, "node"},
                                          {rail, "rail"},
                                          {tied_weights, "tied_weights"},
                                          {forward_link, "forward_link"},
                                          {backward_link, "backward_link"},
                                          {expert_tensor, "expert_tensor"},
                                          {expert_mesh, "expert_mesh"},
                                          {mirror, "mirror"},
                                          {other, "other"}});
}

/// The ranks first, first + stride, ..., or those listed; one communicator. Its collectives run one at a time, in host
/// order.
struct Group {
  GroupRole role = GroupRole::world;
  Rank first = 0;
  Rank stride = 1;  // negative in a link that points down
  Rank size = 1;
  std::vector<Rank> listed;  // where they are not evenly spaced; `stride` is then the smallest gap

  [[nodiscard]] Rank member(Rank index) const { return listed.empty() ? first + index * stride : listed[index]; }
  /// Of a member.
  [[nodiscard]] Rank index_of(Rank rank) const;
  bool operator==(const Group&) const = default;
};

/// `ranks` ascend, unless there are only two. They are listed only where no stride describes them.
Group group_of(GroupRole role, std::vector<Rank> ranks);

}  // namespace rankcast
