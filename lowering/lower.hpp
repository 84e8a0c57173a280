// From a scenario to its program.
#pragma once

#include <cstdint>

#include "model/scenario.hpp"
#include "program/program.hpp"

namespace rankcast {

/// How the ranks of ZeRO stages 1 and 2, which all own different slices, share programs. Where a few stand for many,
/// the program also has pacers: programs that no rank runs, which keep the others waiting as the ranks left out would.
/// The same goes for the ranks of an expert group under uneven routing (rank_classes.hpp).
enum class RankDetail : std::uint8_t {
  automatic,       // `distinct` while that takes a moment, else `representative`; `heaviest` for huge passes
  every_rank,      // a program for each, as the executor runs them
  distinct,        // ranks share a program only if they do the same work
  representative,  // a few, which give the peaks of all and the memory of each node
  heaviest,        // one, for a quick estimate: time may be 3% low, and the peaks 15%
};

/// The scenario must have passed check_scenario.
ProgramSet lower(const Scenario& scenario, RankDetail detail = RankDetail::automatic);
Program lower_rank(const Scenario& scenario, Rank rank);

}  // namespace rankcast
