#include "search/floors.hpp"

#include <algorithm>
#include <limits>
#include <map>
#include <tuple>
#include <utility>

#include <fmt/core.h>

#include "base/parallel.hpp"
#include "model/specs/sharding.hpp"
#include "search/bounds.hpp"

namespace rankcast::search {
namespace {

/// The candidates that share a trace, by rising micro-batch.
using Chain = std::map<Count, std::vector<std::size_t>>;

std::vector<Chain> chains_of(const Space& space) {
  std::map<std::tuple<Count, Count, Count, bool, bool, Recompute>, Chain> by_passes;
  for (std::size_t index = 0; index < space.candidates().size(); ++index) {
    const Candidate& candidate = space.candidates()[index];
    const Scenario& job = space.layouts()[candidate.layout].scenario;
    const bool zero3 = sharding_policy(job).kind == PolicyKind::zero3;
    by_passes[{job.tp, job.cp, job.ep, job.sequence_parallel, zero3, candidate.recompute}][candidate.micro_batch]
        .push_back(index);
  }
  std::vector<Chain> chains;
  chains.reserve(by_passes.size());
  for (auto& [passes, chain] : by_passes) chains.push_back(std::move(chain));
  return chains;
}

/// A micro-batch is traced only if some candidate of it has room for the tensors of the one before.
void bound_chain(const Space& space, const Chain& chain, double headroom, std::vector<Floor>& floors) {
  std::shared_ptr<const PassFigures> figures;
  const auto has_room = [&](std::size_t index) { return floors[index].fullness <= 1 - headroom; };
  const auto set_floors = [&](const std::vector<std::size_t>& members) {
    for (const std::size_t index : members) {
      if (!has_room(index)) continue;
      const Scenario scenario = space.scenario_of(space.candidates()[index]);
      const Bounds bounds = bounds_of(scenario, *figures);
      floors[index] = {bounds.step_time, fullness_of(*scenario.machine, bounds.device, bounds.host).worst(),
                       scenario.pp > 1 ? figures : nullptr};
    }
  };
  for (const auto& [micro_batch, members] : chain) {
    if (figures) set_floors(members);
    if (std::ranges::none_of(members, has_room)) continue;
    try {
      const Scenario scenario = space.scenario_of(space.candidates()[members.front()]);
      check_scenario(scenario);
      figures = std::make_shared<const PassFigures>(trace_pass_figures(scenario));
      set_floors(members);
    } catch (const InputError&) {
      for (const std::size_t index : members) floors[index].fullness = std::numeric_limits<double>::infinity();
    }
  }
}

}  // namespace

std::vector<Floor> floors_of(const Space& space, double headroom, std::size_t threads, const Watcher& watcher) {
  std::vector<Floor> floors(space.candidates().size());
  const std::vector<Chain> chains = chains_of(space);
  for (std::size_t done = 0; done < chains.size(); done += 4 * threads) {
    const double share = static_cast<double>(done) / static_cast<double>(chains.size());
    if (!watcher(share, fmt::format("bounding {} configurations", floors.size()))) break;
    for_each_index(std::min(4 * threads, chains.size() - done), threads,
                   [&](std::size_t index) { bound_chain(space, chains[done + index], headroom, floors); });
  }
  return floors;
}

}  // namespace rankcast::search
