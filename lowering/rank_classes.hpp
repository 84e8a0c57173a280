// Which ranks can share one trace of the model.
#pragma once

#include <vector>

#include "lowering/lower.hpp"

namespace rankcast {

/// Ranks of one pipeline stage whose groups cross the same boundaries of nodes, and whose experts get the same rows.
/// Where uneven routing would give too many classes, the most loaded experts form one, and the next most loaded stand
/// for all others.
struct RankClass {
  std::vector<Rank> ranks;
  Rank traced = 0;           // whose experts' loads they are given
  bool needs_pacer = false;  // no class of the stage has the busiest rank of every layer, for which all would wait
};

std::vector<RankClass> rank_classes(const Scenario& job, RankDetail detail);

/// As ProgramSet::expert_load.
std::vector<double> expert_load_by_rank(const Scenario& job);

}  // namespace rankcast
