#include "program/group.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

namespace rankcast {

Rank Group::index_of(Rank rank) const {
  if (listed.empty()) return (rank - first) / stride;
  return static_cast<Rank>(std::ranges::find(listed, rank) - listed.begin());
}

Group group_of(GroupRole role, std::vector<Rank> ranks) {
  Group group{role, ranks.front(), 1, static_cast<Rank>(ranks.size())};
  if (group.size == 1) return group;
  std::vector<Rank> gaps(ranks.size());
  std::adjacent_difference(ranks.begin(), ranks.end(), gaps.begin());
  const auto [least, most] = std::minmax_element(gaps.begin() + 1, gaps.end());
  group.stride = *least;
  if (*least != *most) group.listed = std::move(ranks);
  return group;
}

}  // namespace rankcast
