// Adds sends, receives and slots to a schedule's passes, as torch/distributed/pipelining/schedules.py: _add_send_recv
// does: a send follows its pass, and each link's receives keep the order of its sends.
#include <algorithm>
#include <deque>
#include <map>
#include <span>
#include <utility>

#include "lowering/schedule.hpp"

namespace rankcast {
namespace {

using TransferKind = PipelineAction::Kind;

class TransferWriter {
 public:
  TransferWriter(const Scenario& job, const PipelineLayout& layout, Count rank)
      : job_(job), layout_(layout), rank_(rank), posted_(2 * layout.chunks() * job.grad_accum) {}

  std::vector<PipelineAction> write() {
    const std::vector<PipelineAction> passes = compute_actions(job_, layout_, rank_);
    const bool ahead = receives_ahead(job_);
    for (std::span<const PipelineAction> rest = passes; !rest.empty();) {
      const auto now = first_of(rest);
      rest = rest.subspan(now.size());
      for (const PipelineAction& pass : now) receive_for(pass);
      for (const PipelineAction& pass : first_of(ahead ? rest : rest.first(0))) receive_for(pass);
      actions_.insert(actions_.end(), now.begin(), now.end());
      for (const PipelineAction& pass : now) send_from(pass);
    }
    return std::move(actions_);
  }

 private:
  /// A pass, or an overlapped pair.
  static std::span<const PipelineAction> first_of(std::span<const PipelineAction> passes) {
    return passes.empty() ? passes : passes.first(passes.front().paired ? 2 : 1);
  }

  static PipelineAction receive_at(Count chunk, const PipelineAction& pass) {
    return {pass.direction() == Direction::forward ? TransferKind::receive_forward : TransferKind::receive_backward,
            static_cast<std::int32_t>(chunk), pass.micro_batch};
  }

  [[nodiscard]] std::optional<RankChunk> destination(Count rank, const PipelineAction& pass) const {
    if (pass.kind == TransferKind::backward_weight) return std::nullopt;
    return destination_of(layout_, {rank, pass.chunk}, pass.direction());
  }

  void send_from(const PipelineAction& pass) {
    const std::optional<RankChunk> to = destination(rank_, pass);
    if (!to) return;
    const bool forward = pass.direction() == Direction::forward;
    actions_.push_back(
        {forward ? TransferKind::send_forward : TransferKind::send_backward, pass.chunk, pass.micro_batch});
    if (to->rank == rank_) post(receive_at(to->chunk, pass));
  }

  void receive_for(const PipelineAction& pass) {
    const std::optional<RankChunk> from = source_of(layout_, {rank_, pass.chunk}, pass.direction());
    if (!from || from->rank == rank_ || pass.kind == TransferKind::backward_weight) return;
    const PipelineAction wanted = receive_at(pass.chunk, pass);
    while (!posted_[index_of(wanted)]) {
      // A looped layout's links carry one direction each, in the order in which both ends take its micro-batches.
      post(layout_.arrangement() == Arrangement::looped ? wanted : next_from(from->rank));
    }
  }

  PipelineAction next_from(Count sender) {
    const auto [entry, is_new] = unposted_.try_emplace(sender);
    std::deque<PipelineAction>& receives = entry->second;
    if (is_new) {
      for (const PipelineAction& pass : compute_actions(job_, layout_, sender)) {
        const std::optional<RankChunk> to = destination(sender, pass);
        if (to && to->rank == rank_) receives.push_back(receive_at(to->chunk, pass));
      }
    }
    const PipelineAction next = receives.at(0);
    receives.pop_front();
    return next;
  }

  void post(const PipelineAction& receive) {
    posted_[index_of(receive)] = true;
    actions_.push_back(receive);
  }

  [[nodiscard]] Count index_of(const PipelineAction& receive) const {
    return 2 * (receive.chunk * job_.grad_accum + receive.micro_batch) +
           (receive.direction() == Direction::forward ? 0 : 1);
  }

  const Scenario& job_;
  const PipelineLayout& layout_;
  Count rank_;
  std::vector<bool> posted_;                              // by index_of()
  std::map<Count, std::deque<PipelineAction>> unposted_;  // by sender, in its order
  std::vector<PipelineAction> actions_;
};

/// A micro-batch has a slot of its chunk from its first action there to its last.
void assign_slots(std::vector<PipelineAction>& actions, Count chunks, Count micro_batches) {
  std::vector<const PipelineAction*> last(chunks * micro_batches);
  for (const PipelineAction& action : actions) last[action.chunk * micro_batches + action.micro_batch] = &action;
  std::vector<std::vector<std::int32_t>> occupants(chunks);
  for (PipelineAction& action : actions) {
    std::vector<std::int32_t>& slots = occupants[action.chunk];
    auto slot = std::ranges::find(slots, action.micro_batch);
    if (slot == slots.end()) slot = std::ranges::find(slots, kNone);
    if (slot == slots.end()) slot = slots.insert(slot, kNone);
    action.slot = static_cast<std::int32_t>(slot - slots.begin());
    *slot = last[action.chunk * micro_batches + action.micro_batch] == &action ? kNone : action.micro_batch;
  }
}

}  // namespace

std::vector<PipelineAction> schedule_step(const Scenario& job, const PipelineLayout& layout, Count rank) {
  std::vector<PipelineAction> actions = TransferWriter(job, layout, rank).write();
  assign_slots(actions, layout.chunks(), job.grad_accum);
  return actions;
}

}  // namespace rankcast
