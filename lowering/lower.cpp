#include "lowering/lower.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <map>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include "lowering/deepspeed/representatives.hpp"
#include "lowering/expert_state.hpp"
#include "lowering/header.hpp"
#include "lowering/policies.hpp"
#include "program/communicators.hpp"

namespace rankcast {
namespace {

/// A framework that trains on groups of its own still starts up on the default one, and so holds the buffers of one
/// more communicator.
void barrier_on_default_group(Lowering& lowering) {
  if (lowering.native() || !lowering.scenario.spec().own_process_groups) return;
  ProgramBuilder& builder = lowering.builder;
  const Operand token = builder.allocate("barrier", DType::fp32, 1, Category::temporaries);
  builder.fill(token);
  builder.all_reduce(lowering.group(GroupRole::world), token);
  builder.release(token);
}

Program lower_by_policy(Lowering& lowering) {
  switch (lowering.sharding.kind) {
    case PolicyKind::zero_replicated:
      return lower_deepspeed_replicated(lowering);
    case PolicyKind::zero3:
      return lower_zero3(lowering);
    case PolicyKind::fsdp:
      return lower_fsdp(lowering);
    case PolicyKind::gradient_buffers:
      return lower_megatron(lowering);
    case PolicyKind::ddp:
      break;
  }
  return lower_ddp(lowering);
}

Program lower_graph(const Scenario& scenario, const Placement& placement, const ModelGraph& graph, Program tables) {
  Lowering lowering(scenario, placement, graph, std::move(tables));
  barrier_on_default_group(lowering);
  return with_expert_state_marked(lower_by_policy(lowering), graph);
}

/// For the graph's last program, since a copy can take hundreds of megabytes.
Program take_tables(ModelGraph& graph) { return std::exchange(graph.tables, {.modules = graph.tables.modules}); }

constexpr std::array kAxes{GroupRole::data,      GroupRole::tensor,      GroupRole::context, GroupRole::pipeline,
                           GroupRole::expert,    GroupRole::expert_data, GroupRole::shard,   GroupRole::replica,
                           GroupRole::secondary, GroupRole::node,        GroupRole::rail};

/// Then all the groups of one role in one stage lie on their nodes alike.
bool groups_nest_in_nodes(const Scenario& scenario) {
  const Placement placement(scenario, 0);
  const auto nests = [&](Count span) {
    return scenario.gpus_per_node % span == 0 || span % scenario.gpus_per_node == 0;
  };
  return std::ranges::all_of(kAxes, [&](GroupRole role) {
    const Group group = placement.group(role);
    return nests(group.stride) && nests(Count{group.stride} * group.size);
  });
}

/// How many nodes each of a rank's groups and links touches.
std::vector<Count> nodes_touched(const Scenario& scenario, const Placement& placement) {
  std::vector<Count> nodes;
  const auto add = [&](const Group& group) {
    const Count apart = group.member(group.size - 1) / scenario.gpus_per_node - group.first / scenario.gpus_per_node;
    nodes.push_back(std::min<Count>(std::abs(apart) + 1, group.size));
  };
  for (const GroupRole role : kAxes) add(placement.group(role));
  for (const GroupRole role : {GroupRole::forward_link, GroupRole::backward_link}) add(placement.outgoing(role));
  return nodes;
}

/// Ranks whose passes do the same work at the same cost: those of one stage, apart from the holders of the busiest
/// expert and from those whose groups cross other boundaries of nodes.
std::vector<std::vector<Rank>> ranks_by_graph(const Scenario& scenario) {
  const bool skewed = scenario.ep > 1 && scenario.routing_skew > 1;
  const bool nested = groups_nest_in_nodes(scenario);
  const Count stage_size = scenario.gpus / scenario.pp;
  std::map<std::tuple<Count, bool, std::vector<Count>>, std::vector<Rank>> by_trait;
  for (Rank rank = 0; rank < scenario.gpus; ++rank) {
    const bool calm = skewed && Placement(scenario, rank).index(GroupRole::expert) != 0;
    std::vector<Count> nodes = nested ? std::vector<Count>() : nodes_touched(scenario, Placement(scenario, rank));
    by_trait[{rank / stage_size, calm, std::move(nodes)}].push_back(rank);
  }
  std::vector<std::vector<Rank>> classes;
  classes.reserve(by_trait.size());
  for (auto& [traits, ranks] : by_trait) classes.push_back(std::move(ranks));
  return classes;
}

/// Each program has its own copy of the graph.
RankDetail affordable_detail(const Scenario& scenario, const ModelGraph& graph) {
  constexpr Count kQuickOperands = 600'000;   // of all programs: a tenth of a second
  constexpr Count kHugeOperands = 2'000'000;  // of one: a dozen such programs would take gigabytes
  const Count operands = std::ssize(graph.tables.operands);
  if (scenario.gpus / scenario.tp * operands <= kQuickOperands) return RankDetail::distinct;
  return operands <= kHugeOperands ? RankDetail::representative : RankDetail::heaviest;
}

/// Turns the ranks that share a graph into those that share a program, by the rank that stands for them.
std::map<Rank, std::vector<Rank>> split_by_slice(const Scenario& scenario, const ModelGraph& graph,
                                                 const std::vector<Rank>& ranks, RankDetail detail) {
  if (!sharding_policy(scenario).uneven_partitions) return {{ranks.front(), ranks}};
  if (detail == RankDetail::heaviest) return {{zero::heaviest_rank(scenario, graph, ranks), ranks}};
  if (detail == RankDetail::representative) return zero::choose_representatives(scenario, graph, ranks);
  std::map<Rank, std::vector<Rank>> classes;
  Rank representative = ranks.front();
  for (const Rank rank : ranks) {
    if (rank / scenario.tp != representative / scenario.tp) representative = rank;
    classes[representative].push_back(rank);
  }
  return classes;
}

void add_pacers(ProgramSet& program_set, const Scenario& scenario, const Placement& placement,
                const ModelGraph& graph) {
  if (!sharding_policy(scenario).uneven_partitions || placement.size(GroupRole::data) == 1) return;
  const auto add = [&](PacedBy paced_by) {
    Lowering lowering(scenario, placement, graph, graph.tables);
    barrier_on_default_group(lowering);
    if (std::optional<Program> pacer = lower_zero_pacer(lowering, paced_by))
      program_set.programs.push_back(std::move(*pacer));
  };
  add(PacedBy::device);
  if (scenario.offload_optimizer != Offload::none) add(PacedBy::host);  // which waits for each gradient's scan
}

/// Lets a graph stand for another rank of its class, which saves tracing it again.
void move_graph(ModelGraph& graph, Rank from, const Placement& to) {
  for (Group& group : graph.tables.groups) {
    if (!is_link(group.role)) {
      group = to.group(group.role);
    } else {
      group = group.first == from ? to.outgoing(group.role) : to.incoming(group.role);
    }
  }
}

}  // namespace

Program lower_rank(const Scenario& scenario, Rank rank) {
  const Placement placement(scenario, rank);
  ModelGraph graph = trace_model(scenario, placement);
  return lower_graph(scenario, placement, graph, take_tables(graph));
}

ProgramSet lower(const Scenario& scenario, RankDetail detail) {
  ProgramSet program_set{.header = header_of(scenario)};
  program_set.program_of_rank.resize(scenario.gpus);
  if (detail == RankDetail::every_rank) {
    for (Rank rank = 0; rank < scenario.gpus; ++rank) {
      program_set.program_of_rank[rank] = rank;
      program_set.programs.push_back(lower_rank(scenario, rank));
    }
    return program_set;
  }
  for (const std::vector<Rank>& ranks : ranks_by_graph(scenario)) {
    Rank traced = ranks.front();
    ModelGraph graph = trace_model(scenario, Placement(scenario, traced));
    if (detail == RankDetail::automatic) detail = affordable_detail(scenario, graph);
    if (detail != RankDetail::distinct) add_pacers(program_set, scenario, Placement(scenario, traced), graph);
    const auto classes = split_by_slice(scenario, graph, ranks, detail);
    for (const auto& [representative, members] : classes) {
      const Placement placement(scenario, representative);
      move_graph(graph, std::exchange(traced, representative), placement);
      for (const Rank rank : members)
        program_set.program_of_rank[rank] = static_cast<std::int32_t>(program_set.programs.size());
      const bool last = representative == classes.rbegin()->first;
      program_set.programs.push_back(lower_graph(scenario, placement, graph, last ? take_tables(graph) : graph.tables));
    }
  }
  return program_set;
}

}  // namespace rankcast
