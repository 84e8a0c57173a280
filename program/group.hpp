#pragma once

#include <cstdint>
#include <string_view>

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
  forward_link,   // a sender, then the next pipeline stage
  backward_link,  // a sender, then the previous pipeline stage
};

/// The ranks first, first + stride, ...; one communicator. Its collectives run one at a time, in host order.
struct Group {
  GroupRole role = GroupRole::world;
  Rank first = 0;
  Rank stride = 1;  // negative in a link that points down
  Rank size = 1;

  [[nodiscard]] constexpr Rank member(Rank index) const { return first + index * stride; }
  [[nodiscard]] constexpr Rank index_of(Rank rank) const { return (rank - first) / stride; }
  bool operator==(const Group&) const = default;
};

std::string_view name_of(GroupRole role);

}  // namespace rankcast
