// Only a collective can wait for another rank, so the graph has a node for each collective, shared by all its members,
// and one for each point at which two chains of dependencies join. A cycle in it is a deadlock.
#include "program/check/deadlock.hpp"

#include <algorithm>

#include <boost/graph/compressed_sparse_row_graph.hpp>
#include <boost/graph/depth_first_search.hpp>

#include "program/check/site.hpp"
#include "program/streams.hpp"

namespace rankcast {
namespace {

using WaitNode = std::size_t;
constexpr WaitNode kOrigin = 0;

/// An edge leads from what must end first. It carries the collective that waits, if one does.
using WaitGraph = boost::compressed_sparse_row_graph<boost::directedS, boost::no_property, Site>;
using WaitEdge = boost::graph_traits<WaitGraph>::edge_descriptor;

class WaitGraphBuilder {
 public:
  explicit WaitGraphBuilder(const Communicators& communicators) : collectives_(communicators.members.size()) {}

  void add(const Program& program, const std::vector<CommunicatorId>& communicator_of_group,
           std::span<const Phase> phases) {
    latest_.fill(kOrigin);
    events_.assign(program.event_count, kOrigin);
    std::vector<std::size_t> issued(program.groups.size());
    for (const Phase phase : phases) {
      for_each_site(program, phase, [&](const Site& site) {
        if (site.op->kind != OpKind::collective) return add_local(program, *site.op);
        const GroupId group = program.collectives[site.op->subject].group;
        add_collective(site, collectives_[communicator_of_group[group]], issued[group]++);
      });
    }
  }

  [[nodiscard]] WaitGraph build() const {
    return {boost::edges_are_unsorted_multi_pass, edges_.begin(), edges_.end(), waiters_.begin(), node_count_};
  }

 private:
  void add_collective(const Site& site, std::vector<WaitNode>& sequence, std::size_t position) {
    if (position == sequence.size()) sequence.push_back(node_count_++);
    const WaitNode node = sequence[position];
    WaitNode& stream = latest_[index_of(site.op->stream)];
    if (position > 0) add_edge(sequence[position - 1], node, site);
    add_edge(host(), node, site);
    add_edge(stream, node, site);
    stream = node;
  }

  void add_local(const Program& program, const Op& op) {
    WaitNode& stream = latest_[index_of(op.stream)];
    if (op.kind == OpKind::record) events_[op.subject] = join(stream, host());
    if (op.kind == OpKind::wait) stream = join(stream, events_[op.subject]);
    if (op.kind == OpKind::read_back || is_pageable_transfer(program, op)) host() = join(host(), stream);
    if (op.kind != OpKind::synchronize) return;
    for (std::size_t other = 0; other < kStreamCount; ++other) {
      if (is_device_stream(static_cast<Stream>(other))) host() = join(host(), latest_[other]);
    }
  }

  WaitNode join(WaitNode one, WaitNode other) {
    if (one == other || one == kOrigin || other == kOrigin) return std::max(one, other);
    add_edge(one, node_count_, {});
    add_edge(other, node_count_, {});
    return node_count_++;
  }

  void add_edge(WaitNode from, WaitNode to, const Site& waiter) {
    edges_.emplace_back(from, to);
    waiters_.push_back(waiter);
  }

  WaitNode& host() { return latest_[index_of(Stream::host)]; }

  std::vector<std::vector<WaitNode>> collectives_;  // by communicator, in order
  std::vector<std::pair<WaitNode, WaitNode>> edges_;
  std::vector<Site> waiters_;
  std::size_t node_count_ = kOrigin + 1;
  std::array<WaitNode, kStreamCount> latest_{};
  std::vector<WaitNode> events_;
};

class CycleFinder : public boost::default_dfs_visitor {
 public:
  CycleFinder(std::vector<WaitEdge>& reached_by, std::vector<WaitEdge>& cycle)
      : reached_by_(&reached_by), cycle_(&cycle) {}

  void tree_edge(WaitEdge edge, const WaitGraph& graph) { (*reached_by_)[boost::target(edge, graph)] = edge; }

  void back_edge(WaitEdge edge, const WaitGraph& graph) {
    if (!cycle_->empty()) return;
    cycle_->push_back(edge);
    while (boost::source(cycle_->back(), graph) != boost::target(edge, graph)) {
      cycle_->push_back((*reached_by_)[boost::source(cycle_->back(), graph)]);
    }
  }

 private:
  std::vector<WaitEdge>* reached_by_;
  std::vector<WaitEdge>* cycle_;
};

}  // namespace

std::string find_deadlock(const ProgramSet& program_set, const Communicators& communicators,
                          std::span<const Phase> phases) {
  WaitGraphBuilder builder(communicators);
  for (std::size_t program = 0; program < program_set.programs.size(); ++program) {
    builder.add(program_set.programs[program], communicators.of_group[program], phases);
  }
  const WaitGraph graph = builder.build();
  std::vector<WaitEdge> reached_by(boost::num_vertices(graph));
  std::vector<WaitEdge> cycle;
  std::vector<boost::default_color_type> colours(reached_by.size());
  boost::depth_first_search(graph, CycleFinder(reached_by, cycle), colours.data());

  // Of each stretch of the cycle that one rank contributes, the collective at its end tells the story.
  std::string ring;
  const Program* previous = nullptr;
  for (const WaitEdge& edge : cycle) {
    const Site& waiter = graph[edge];
    if (waiter.program == nullptr || waiter.program == previous) continue;
    ring += (previous == nullptr ? "deadlock: " : " comes after its rank's part in ") + describe_site(waiter);
    previous = waiter.program;
  }
  return ring.empty() ? ring : ring + ", which comes after its rank's part in the first";
}

}  // namespace rankcast
