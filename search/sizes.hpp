// DeepSpeed's buckets, prefetches and sub-groups. Their sizes move a step by little and would multiply the grid, so
// each candidate is tried with a short list of them. The list does not depend on the headroom.
#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

#include "search/space.hpp"

namespace rankcast::search {

inline constexpr std::size_t kUsualSizes = 0, kSmallSizes = 1;

std::vector<std::string_view> size_keys();

/// The changes that bring sizes above DeepSpeed's defaults back to them.
Value default_sizes(const Scenario& scenario);
/// The changes that make every size of the scenario small.
Value small_sizes(const Scenario& scenario);

/// Changes to the sizes that `space` leaves free, each giving another job. The one at kUsualSizes is empty, and the one
/// at kSmallSizes makes small all that can shrink.
std::vector<Value> size_choices(const Space& space, const Scenario& scenario);

}  // namespace rankcast::search
