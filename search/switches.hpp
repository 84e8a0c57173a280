// The dispatcher, the overlap of shared experts and of tensor parallelism, and CUDA graphs. Each usually pays and is
// the same choice for every layout, and together they would multiply the grid by 24. So a candidate has the usual
// switches, or the lean ones if it lacks the memory for those, and only the plans that are shown try the others.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

#include "model/scenario.hpp"

namespace rankcast::search {

class Space;

inline constexpr auto kSwitchKeys =
    std::to_array<std::string_view>({"dispatcher", "shared_expert_overlap", "tp_overlap", "cuda_graphs"});

enum class Switches : std::uint8_t {
  usual,
  lean,  // without those that hold much memory of their own
};

/// Sets those that `space` leaves free, and the framework, the machine and the job's other keys allow.
void set_switches(Scenario& job, const Space& space, Switches switches);

/// The job with one switch set otherwise, for each way there is.
std::vector<Scenario> with_other_switches(const Scenario& job, const Space& space);

/// How many are away from their defaults.
int count_switches(const Scenario& job);

}  // namespace rankcast::search
