#include "search/bounds.hpp"

#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>

#include "lowering/placement.hpp"
#include "lowering/schedule.hpp"
#include "machine/machine.hpp"
#include "model/specs/training_loop.hpp"
#include "search/bounded_keys.hpp"

namespace rankcast::search {
namespace {

using ActionKind = PipelineAction::Kind;

Nanoseconds without_weights(const PassTime& pass) { return pass.own + pass.exchange; }

/// Where exchanges have a stream of their own, weight gradients may hide them.
Nanoseconds with_weights(const Scenario& job, const PassTime& pass) {
  if (!job.a2a_overlap) return pass.own + pass.exchange + pass.weights;
  return pass.own + std::max({pass.exchange, pass.weights, pass.weights + pass.drag});
}

/// A forward and a backward pass, which may overlap.
Nanoseconds both_passes(const Scenario& job, const PassTime& forward, const PassTime& backward) {
  const Nanoseconds compute = forward.own + backward.own + backward.weights;
  const Nanoseconds exchange = forward.exchange + backward.exchange;
  return job.a2a_overlap ? std::max({compute, compute + forward.drag + backward.drag, exchange}) : compute + exchange;
}

/// A stage sends before a reference model has run, so the next need not wait for its whole pass.
bool stages_wait(const Scenario& job) { return job.pp == 1 || training_loop(job).reference == ReferenceModel::none; }

ChunkFigures chunk_figures(const Scenario& job, const PassFigures& figures, const VirtualStage& stage) {
  ChunkFigures chunk;
  const auto add_layers = [&](const std::vector<PartFigures>& before, Count first, Count end) {
    if (first == end) return;
    chunk.add(before[end]);
    chunk.add(before[first], -1);
    chunk.forward.own -= figures.extras[first].forward_lag;
    chunk.backward.own -= figures.extras[end - 1].backward_lag;
  };
  const Count first_kept = std::min(stage.first_layer + job.recompute_layers, stage.end_layer);
  add_layers(figures.before_checkpointed_layer, stage.first_layer, first_kept);
  add_layers(figures.before_layer, first_kept, stage.end_layer);
  const Bytes saved = chunk.saved;  // the head's tensors count by their peak
  if (stage.embedding) chunk.add(figures.embedding);
  if (job.pp == 1) chunk.add(figures.rest);
  // The figures do not tell multi-token prediction from the head.
  if (stage.head && (stage.mtp || job.mtp_layers == 0)) {
    chunk.add(figures.head);
    chunk.head_peak = figures.head_peak;
  }
  chunk.saved = saved;
  if (stage.layers() > 0) chunk.transient = figures.extras[stage.end_layer - 1].transient;
  chunk.last_weights = chunk.backward.weights;
  for (Count layer = stage.first_layer; layer < stage.end_layer && job.pp > 1; ++layer) {
    if (figures.layer(layer).backward.exchange == 0) continue;
    chunk.last_weights =
        figures.before_layer[layer + 1].backward.weights - figures.before_layer[stage.first_layer].backward.weights;
    break;
  }
  return chunk;
}

/// A pass receives at least its rank's part of the residual stream, over the nearer of its links unless activations
/// only go one way round.
Nanoseconds transfer_time(const Scenario& job, const CostModel& costs, Count rank, Direction direction) {
  const Placement placement(job, static_cast<Rank>(rank * job.gpus / job.pp));
  const Bytes bytes =
      job.micro_batch * job.seq_len / job.cp / job.tp * job.model->hidden * size_of(job.compute_dtype());
  const auto over = [&](GroupRole link) {
    return costs.collective(CollectiveKind::receive, bytes, placement.incoming(link)).work;
  };
  if (spec_of(job.schedule).arrangement != Arrangement::looped)
    return std::min(over(GroupRole::forward_link), over(GroupRole::backward_link));
  return over(direction == Direction::forward ? GroupRole::forward_link : GroupRole::backward_link);
}

/// Of the layers of a rank, and of its links: it sends and receives on one each way for every neighbour.
Bytes communicator_bytes(const Scenario& job, const PassFigures& figures, const PipelineLayout& layout,
                         const CostModel& costs, Count rank) {
  std::vector<Bytes> used(figures.communicator_bytes.size());
  bool earlier = false, later = false;
  for (Count chunk = 0; chunk < layout.chunks(); ++chunk) {
    const VirtualStage& stage = layout.at({rank, chunk});
    for (Count layer = stage.first_layer; layer < stage.end_layer; ++layer) {
      for (const GroupId group : figures.extras[layer].groups) used[group] = figures.communicator_bytes[group];
    }
    earlier |= !stage.embedding;
    later |= !stage.head;
  }
  const Bytes of_layers = std::accumulate(used.begin(), used.end(), Bytes{0});
  if (job.pp == 1) return of_layers;
  const Placement placement(job, static_cast<Rank>(rank * job.gpus / job.pp));
  const auto both_ways = [&](const Group& link) { return 2 * costs.communicator_bytes(link, true); };
  const Bytes before = both_ways(placement.incoming(GroupRole::forward_link));
  const Bytes after = both_ways(placement.outgoing(GroupRole::forward_link));
  if (layout.arrangement() != Arrangement::looped) return of_layers + (rank == 0 ? after : before);
  return of_layers + (earlier ? before : 0) + (later ? after : 0);
}

/// The schedule played with nothing but the passes' own times: each waits for its rank and for its input.
class BarePipeline {
 public:
  BarePipeline(const Scenario& job, const PipelineLayout& layout)
      : job_(job),
        layout_(layout),
        ahead_(receives_ahead(job)),
        sent_(2 * layout.ranks() * layout.chunks() * job.grad_accum, kNotYet) {}

  void add_rank(std::span<const ChunkFigures> chunks, const CostModel& costs) {
    const Count rank = std::ssize(ranks_);
    PipelineRank& added = ranks_.emplace_back(PipelineRank{chunks, compute_actions(job_, layout_, rank)});
    if (job_.pp == 1) return;
    added.forward_transfer = transfer_time(job_, costs, rank, Direction::forward);
    added.backward_transfer = transfer_time(job_, costs, rank, Direction::backward);
  }

  /// On the first rank, where a step begins.
  Nanoseconds duration() {
    for (bool moved = true; moved;) {
      moved = false;
      for (Count rank = 0; rank < layout_.ranks(); ++rank) {
        while (run_next(rank)) moved = true;
      }
    }
    return ranks_.front().clock;
  }

 private:
  static constexpr Nanoseconds kNotYet = -1;

  struct PipelineRank {
    std::span<const ChunkFigures> chunks;
    std::vector<PipelineAction> actions;
    Nanoseconds forward_transfer = 0, backward_transfer = 0;
    std::size_t done = 0;
    Nanoseconds clock = 0;
  };

  Nanoseconds& sent(RankChunk place, const PipelineAction& pass) {
    const Count chunk = place.rank * layout_.chunks() + place.chunk;
    return sent_[2 * (chunk * job_.grad_accum + pass.micro_batch) + (pass.kind == ActionKind::forward ? 0 : 1)];
  }

  /// When it can begin, or kNotYet while that is not known.
  Nanoseconds start_of(Count rank, const PipelineAction& pass) {
    const PipelineRank& own = ranks_[rank];
    const bool forward = pass.kind == ActionKind::forward;
    const RankChunk place{rank, pass.chunk};
    const std::optional<RankChunk> source = forward ? layout_.previous(place) : layout_.next(place);
    if (!source || source->rank == rank || pass.kind == ActionKind::backward_weight) return own.clock;
    const Nanoseconds ready = sent(*source, pass);
    if (ready == kNotYet) return kNotYet;
    const Nanoseconds transfer = forward ? own.forward_transfer : own.backward_transfer;
    return ahead_ ? std::max(own.clock, ready + transfer) : std::max(own.clock, ready) + transfer;
  }

  bool run_next(Count rank) {
    PipelineRank& own = ranks_[rank];
    if (own.done == own.actions.size()) return false;
    const PipelineAction& pass = own.actions[own.done];
    const Nanoseconds start = start_of(rank, pass);
    if (start == kNotYet) return false;
    if (pass.paired && job_.a2a_overlap) return run_pair(rank, start);
    const ChunkFigures& chunk = own.chunks[pass.chunk];
    ++own.done;
    if (pass.kind == ActionKind::backward_weight) {
      own.clock += chunk.backward.weights;
      return true;
    }
    const PassTime& time = pass.kind == ActionKind::forward ? chunk.forward : chunk.backward;
    const bool whole = pass.kind == ActionKind::backward;
    own.clock = start + (whole ? with_weights(job_, time) : without_weights(time));
    sent({rank, pass.chunk}, pass) = whole && !job_.a2a_overlap ? own.clock : start + without_weights(time);
    return true;
  }

  /// The backward pass begins, and both send once all but its last weight gradients are done.
  bool run_pair(Count rank, Nanoseconds forward_start) {
    PipelineRank& own = ranks_[rank];
    const PipelineAction &first = own.actions[own.done], &second = own.actions[own.done + 1];
    const Nanoseconds start = start_of(rank, second);
    if (start == kNotYet) return false;
    const PassTime& forward = own.chunks[first.chunk].forward;
    const ChunkFigures& chunk = own.chunks[second.chunk];
    PassTime until_send = chunk.backward;
    until_send.weights -= chunk.last_weights;
    const Nanoseconds sends = std::max({start + both_passes(job_, forward, until_send),
                                        start + without_weights(until_send), forward_start + without_weights(forward)});
    sent({rank, first.chunk}, first) = sent({rank, second.chunk}, second) = sends;
    own.clock = std::max(sends, start + both_passes(job_, forward, chunk.backward));
    own.done += 2;
    return true;
  }

  const Scenario& job_;
  const PipelineLayout& layout_;
  bool ahead_;
  std::vector<Nanoseconds> sent_;
  std::vector<PipelineRank> ranks_;
};

}  // namespace

Bounds::Bounds(const Scenario& job, const PassFigures& figures, std::span<const ScenarioKey> keys)
    : job_(job), layout_(job), policy_(job), peak_(job.pp == 1 ? figures.peak : 0) {
  if (!unbounded_keys(job, keys).empty()) return;
  ranks_.resize(layout_.ranks());
  for (Count rank = 0; rank < layout_.ranks(); ++rank) {
    for (Count chunk = 0; chunk < layout_.chunks(); ++chunk) {
      ranks_[rank].whole.add(ranks_[rank].chunks.emplace_back(chunk_figures(job, figures, layout_.at({rank, chunk}))));
    }
  }
  const Count other = layout_.other_embedding_rank(job.model->tied());
  if (other != 0 && layout_.copies() == 1) ranks_[other].whole.add(figures.embedding);
  // The figures have the first stage's groups. Where stages straddle nodes, another's may need smaller buffers.
  const Count stage = job.gpus / job.pp, node = policy_.costs().ranks_on_node();
  const bool stages_alike = stage % node == 0 || node % stage == 0;
  for (Count rank = 0; rank < layout_.ranks(); ++rank) {
    RankFigures& own = ranks_[rank];
    own.resident = job.machine->device.context_bytes() + policy_.device_bytes(own.whole);
    if (rank > 0 && !stages_alike) continue;
    own.resident +=
        policy_.communicator_bytes(own.whole) + communicator_bytes(job, figures, layout_, policy_.costs(), rank);
  }
}

Bytes Bounds::device_bytes(Count rank) const {
  if (ranks_.empty()) return 0;
  const RankFigures& own = ranks_[rank];
  const std::vector<PipelineAction> actions = compute_actions(job_, layout_, rank);
  Bytes saved = 0, peak = peak_;
  Bytes paired = 0;  // the other pass of an overlapped pair frees as the forward pass takes
  for (const PipelineAction& action : actions) {
    const ChunkFigures& chunk = own.chunks[action.chunk];
    if (action.kind == ActionKind::forward) {
      saved += chunk.saved;
      paired = action.paired && job_.a2a_overlap ? chunk.saved : 0;
      if (paired == 0) peak = std::max(peak, saved + chunk.head_peak);
    } else if (action.kind != ActionKind::backward_weight) {
      peak = std::max(peak, saved - std::exchange(paired, 0) + chunk.transient);
      saved -= chunk.saved;
    }
  }
  return own.resident + peak;
}

Bytes Bounds::resident_bytes() const {
  return ranks_.empty() ? 0 : std::ranges::max_element(ranks_, {}, &RankFigures::resident)->resident;
}

Bytes Bounds::node_bytes() const { return ranks_.empty() ? 0 : policy_.node_bytes(ranks_.front().whole); }

/// What the first rank does before its first pass and after its last. Only the passes of its first chunk can hide that
/// chunk's traffic, unless weight gradients wait.
Nanoseconds Bounds::outside_the_passes() const {
  const RankFigures& first = ranks_.front();
  const Nanoseconds update = policy_.update_time(first.whole);
  const bool buffered = policy_.policy().permanent_gradients;
  if (buffered && !job_.overlap_comm)
    return update + policy_.reduce_time(first.whole) + policy_.gather_time(first.whole);
  if (job_.pp > 1 && spec_of(job_.schedule).splits_backward) return update;
  const PartFigures& chunk = first.chunks.front();
  return update + std::max<Nanoseconds>(0, policy_.reduce_time(chunk) - with_weights(job_, chunk.backward)) +
         std::max<Nanoseconds>(0, policy_.gather_time(chunk) - (buffered ? without_weights(chunk.forward) : 0));
}

Nanoseconds Bounds::step_time() const {
  if (ranks_.empty()) return 0;
  const Count passes = job_.grad_accum / layout_.copies();
  // Under such a schedule each rank's last pass precedes that of the rank before it.
  const bool nested = stages_wait(job_) && !moves_parts_of_passes(job_);
  Nanoseconds least = 0, outside = nested ? outside_the_passes() : 0;
  for (const RankFigures& rank : ranks_) {
    const PartFigures& part = rank.whole;
    least = std::max({least, outside + passes * both_passes(job_, part.forward, part.backward), passes * part.host});
    if (policy_.policy().reduces_every_micro_batch) least = std::max(least, passes * policy_.reduce_time(part));
    if (nested) outside += both_passes(job_, rank.chunks.front().forward, rank.chunks.front().backward);
  }
  return least;
}

Nanoseconds Bounds::scheduled_step_time() const {
  if (ranks_.empty() || !stages_wait(job_)) return step_time();
  BarePipeline pipeline(job_, layout_);
  for (const RankFigures& rank : ranks_) pipeline.add_rank(rank.chunks, policy_.costs());
  return std::max(step_time(), pipeline.duration() + outside_the_passes());
}

}  // namespace rankcast::search
