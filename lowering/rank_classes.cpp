#include "lowering/rank_classes.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <map>
#include <numeric>
#include <set>
#include <utility>

#include "lowering/placement.hpp"
#include "machine/machine.hpp"
#include "model/pipeline_layout.hpp"
#include "model/routing.hpp"

namespace rankcast {
namespace {

constexpr std::array kAxes{GroupRole::data,      GroupRole::tensor,      GroupRole::context, GroupRole::pipeline,
                           GroupRole::expert,    GroupRole::expert_data, GroupRole::shard,   GroupRole::replica,
                           GroupRole::secondary, GroupRole::node,        GroupRole::rail};

/// Then all the groups of one role in one stage lie on their nodes, or NVLink domains, alike.
bool groups_nest(const Scenario& job, Count node) {
  const Placement placement(job, 0);
  const auto nests = [&](Count span) { return node % span == 0 || span % node == 0; };
  return std::ranges::all_of(kAxes, [&](GroupRole role) {
    const Group group = placement.group(role);
    return nests(group.stride) && nests(Count{group.stride} * group.size);
  });
}

/// How many nodes each of a rank's groups and links touches.
std::vector<Count> nodes_touched(const Placement& placement, Count node) {
  std::vector<Count> nodes;
  const auto add = [&](const Group& group) {
    const Count apart = group.member(group.size - 1) / node - group.first / node;
    nodes.push_back(std::min<Count>(std::abs(apart) + 1, group.size));
  };
  for (const GroupRole role : kAxes) add(placement.group(role));
  for (const GroupRole role : {GroupRole::forward_link, GroupRole::backward_link}) add(placement.outgoing(role));
  return nodes;
}

/// By index in the expert group, then by layer of the stage.
using StageLoads = std::vector<std::vector<double>>;

StageLoads stage_loads(const Scenario& job, const PipelineLayout& layout, Count stage) {
  StageLoads loads(job.ep);
  const auto add = [&](const Block& block) {
    const Moe* moe = experts_of(block);
    if (moe == nullptr) return;
    for (std::size_t index = 0; const double load : rank_loads(job, *moe)) loads[index++].push_back(load);
  };
  const std::vector<const Block*> blocks = all_blocks(*job.model);
  for (Count chunk = 0; chunk < layout.chunks(); ++chunk) {
    const VirtualStage& held = layout.at({stage, chunk});
    for (Count layer = held.first_layer; layer < held.end_layer; ++layer) add(*blocks[layer]);
    for (std::size_t layer = job.model->blocks.size(); held.mtp && layer < blocks.size(); ++layer) add(*blocks[layer]);
  }
  return loads;
}

double total_load(const std::vector<double>& loads) { return std::accumulate(loads.begin(), loads.end(), 0.0); }

/// For each index in the expert group, the one whose loads it is simulated with.
std::vector<Count> choose_stand_ins(const Scenario& job, const StageLoads& loads, RankDetail detail) {
  constexpr Count kQuickLayers = 128;  // of all classes of all stages
  std::vector<Count> stand_ins;
  for (const std::vector<double>& own : loads) stand_ins.push_back(std::ranges::find(loads, own) - loads.begin());
  const Count distinct = std::ssize(std::set(stand_ins.begin(), stand_ins.end()));
  const bool quick = detail == RankDetail::automatic && distinct * std::ssize(job.model->blocks) <= kQuickLayers;
  if (distinct <= 2 || quick || detail == RankDetail::distinct) return stand_ins;

  std::vector<Count> by_load(loads.size());
  std::iota(by_load.begin(), by_load.end(), 0);
  std::ranges::stable_sort(by_load, std::greater(), [&](Count index) { return total_load(loads[index]); });
  stand_ins.assign(loads.size(), by_load[detail == RankDetail::heaviest ? 0 : 1]);
  stand_ins[by_load[0]] = by_load[0];
  return stand_ins;
}

bool lacks_busiest(const StageLoads& loads, const std::vector<Count>& stand_ins) {
  for (std::size_t layer = 0; layer < loads.front().size(); ++layer) {
    double simulated = 0;
    for (const Count index : stand_ins) simulated = std::max(simulated, loads[index][layer]);
    if (std::ranges::any_of(loads, [&](const auto& own) { return own[layer] > simulated; })) return true;
  }
  return false;
}

}  // namespace

std::vector<RankClass> rank_classes(const Scenario& job, RankDetail detail) {
  const Count node = ranks_in_domain(*job.machine, job.gpus);
  const bool nested = groups_nest(job, node);
  const bool uneven = job.ep > 1 && !routes_evenly(job);
  const PipelineLayout layout(job);
  const auto stage_size = static_cast<Rank>(job.gpus / job.pp);
  std::vector<RankClass> classes;
  for (Rank first = 0; first < job.gpus; first += stage_size) {
    const StageLoads loads = uneven ? stage_loads(job, layout, first / stage_size) : StageLoads(1);
    const std::vector<Count> stand_ins = choose_stand_ins(job, loads, detail);
    std::map<std::pair<Count, std::vector<Count>>, std::vector<Rank>> by_trait;
    for (Rank rank = first; rank < first + stage_size; ++rank) {
      const Count stand_in = uneven ? stand_ins[Placement(job, rank).index(GroupRole::expert)] : 0;
      by_trait[{stand_in, nested ? std::vector<Count>() : nodes_touched(Placement(job, rank), node)}].push_back(rank);
    }
    for (auto& [traits, ranks] : by_trait) {
      const Group experts = Placement(job, ranks.front()).group(GroupRole::expert);
      const Rank traced = uneven ? experts.member(static_cast<Rank>(traits.first)) : ranks.front();
      classes.push_back({std::move(ranks), traced});
    }
    classes.back().needs_pacer = lacks_busiest(loads, stand_ins);
  }
  return classes;
}

std::vector<double> expert_load_by_rank(const Scenario& job) {
  if (!has_experts(*job.model)) return {};
  std::vector<double> by_rank(job.gpus, 1);
  if (job.ep == 1 || routes_evenly(job)) return by_rank;
  const PipelineLayout layout(job);
  const auto stage_size = static_cast<Rank>(job.gpus / job.pp);
  for (Rank first = 0; first < job.gpus; first += stage_size) {
    std::vector<double> totals;
    for (const std::vector<double>& own : stage_loads(job, layout, first / stage_size))
      totals.push_back(total_load(own));
    const double mean = total_load(totals) / static_cast<double>(job.ep);
    for (Rank rank = first; mean > 0 && rank < first + stage_size; ++rank) {
      by_rank[rank] = totals[Placement(job, rank).index(GroupRole::expert)] / mean;
    }
  }
  return by_rank;
}

}  // namespace rankcast
