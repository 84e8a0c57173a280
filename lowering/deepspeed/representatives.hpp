// In ZeRO stages 1 and 2 every rank owns another slice of the flat parameter groups, so no two programs are equal.
// This picks the few ranks whose memory stands for all. `ranks` are in rising order and share `graph`.
#pragma once

#include <map>
#include <span>
#include <vector>

#include "lowering/graph/model_graph.hpp"

namespace rankcast::zero {

/// The ranks that can have the highest GPU peak or the longest optimizer step, and enough others that every rank has
/// one with nearly its host memory; each with the ranks that it stands for.
std::map<Rank, std::vector<Rank>> choose_representatives(const Scenario& scenario, const ModelGraph& graph,
                                                         std::span<const Rank> ranks);

/// The one rank whose slices take the most GPU memory.
Rank heaviest_rank(const Scenario& scenario, const ModelGraph& graph, std::span<const Rank> ranks);

}  // namespace rankcast::zero
