// The schedules. Each is a function that lists one rank's passes; lowering/transfers.cpp adds what travels between
// them.
#include "lowering/schedule.hpp"

#include <algorithm>
#include <deque>
#include <utility>

namespace rankcast {
namespace {

using ActionKind = PipelineAction::Kind;

/// A rank's actions so far. Each call takes the next micro-batch of its chunk.
class ActionList {
 public:
  ActionList(const PipelineLayout& layout, Count rank, Count micro_batches) : chunks_(layout.chunks()) {
    const Count share = micro_batches / layout.copies();
    for (Count chunk = 0; chunk < layout.chunks(); ++chunk) {
      const Count first = layout.copy_at({rank, chunk}) * share;
      chunks_[chunk] = {first, first, first, first + share};
    }
  }

  void forward(Count chunk) { add(ActionKind::forward, chunk, chunks_[chunk].forward++); }
  void backward(Count chunk) {
    ++chunks_[chunk].weight;
    add(ActionKind::backward, chunk, chunks_[chunk].backward++);
  }
  void input(Count chunk) {
    awaiting_weight_.push_back(chunk);
    add(ActionKind::backward_input, chunk, chunks_[chunk].backward++);
  }
  void weight(Count chunk) {
    awaiting_weight_.erase(std::ranges::find(awaiting_weight_, chunk));
    add(ActionKind::backward_weight, chunk, chunks_[chunk].weight++);
  }
  void oldest_weight() { weight(awaiting_weight_.front()); }
  void remaining_weights() {
    while (!awaiting_weight_.empty()) oldest_weight();
  }
  void pair(Count forward_chunk, Count backward_chunk) {
    forward(forward_chunk);
    actions_.back().paired = true;
    backward(backward_chunk);
  }

  std::vector<PipelineAction> take() { return std::move(actions_); }

 private:
  /// The next micro-batch of each kind of action, and the end of the chunk's share.
  struct Progress {
    Count forward = 0, backward = 0, weight = 0, end = 0;
  };

  /// An order may be written for more micro-batches than there are.
  void add(ActionKind kind, Count chunk, Count micro_batch) {
    if (micro_batch >= chunks_[chunk].end) return;
    actions_.push_back({kind, static_cast<std::int32_t>(chunk), static_cast<std::int32_t>(micro_batch)});
  }

  std::vector<Progress> chunks_;
  std::deque<Count> awaiting_weight_;  // the chunk of each I without its W
  std::vector<PipelineAction> actions_;
};

/// In a looped layout, micro-batches go through the chunks in rounds, so that every rank has work on each chunk.
struct Rounds {
  Count size, chunks;

  [[nodiscard]] Count forward_chunk(Count pass) const { return pass / size % chunks; }
  [[nodiscard]] Count backward_chunk(Count pass) const { return chunks - 1 - forward_chunk(pass); }
};

/// megatron/core/pipeline_parallel/schedules.py: get_pp_rank_microbatches, and the loops that call it. To overlap, the
/// warm-up is one pass longer, so that the two halves of a pair are of different micro-batches (combined_1f1b.py).
void one_f_one_b(ActionList& list, const PipelineLayout& layout, Count rank, Count micro_batches, bool overlapped) {
  const Rounds rounds{layout.ranks(), layout.chunks()};
  const Count passes = micro_batches * rounds.chunks;
  const Count later_ranks = layout.ranks() - 1 - rank;
  const Count to_fill = rounds.chunks == 1 ? later_ranks : 2 * later_ranks + (rounds.chunks - 1) * rounds.size;
  const Count warm_up = std::min(to_fill + (overlapped ? 1 : 0), passes);
  for (Count pass = 0; pass < warm_up; ++pass) list.forward(rounds.forward_chunk(pass));
  for (Count pass = 0; pass < passes; ++pass) {
    const bool steady = warm_up + pass < passes;
    if (steady && overlapped) {
      list.pair(rounds.forward_chunk(warm_up + pass), rounds.backward_chunk(pass));
      continue;
    }
    if (steady) list.forward(rounds.forward_chunk(warm_up + pass));
    list.backward(rounds.backward_chunk(pass));
  }
}

/// torch/distributed/pipelining/schedules.py: ScheduleInterleavedZeroBubble. With one chunk it is ZB-H1.
void zero_bubble(ActionList& list, const PipelineLayout& layout, Count rank, Count micro_batches) {
  const Rounds rounds{micro_batches / std::max<Count>(1, micro_batches / layout.ranks()), layout.chunks()};
  const Count passes = micro_batches * rounds.chunks;
  const Count warm_up = std::min((rounds.chunks - 1) * rounds.size + layout.ranks() - 1 - rank, passes);
  for (Count pass = 0; pass < warm_up; ++pass) list.forward(rounds.forward_chunk(pass));
  for (Count pass = 0; pass < passes; ++pass) {
    if (warm_up + pass < passes) list.forward(rounds.forward_chunk(warm_up + pass));
    list.input(rounds.backward_chunk(pass));
    if (pass >= rank) list.oldest_weight();
  }
  list.remaining_weights();
}

/// torch/distributed/pipelining/schedules.py: ScheduleZBVZeroBubble.
void zero_bubble_v(ActionList& list, Count ranks, Count rank, Count micro_batches) {
  const auto input_and_weight = [&list](Count chunk) {
    list.input(chunk);
    list.weight(chunk);
  };
  for (Count turn = 0; turn < 2 * (ranks - rank) - 1; ++turn) list.forward(0);
  for (Count turn = 0; turn < rank; ++turn) {
    list.forward(1);
    list.forward(0);
  }
  for (Count turn = 0; turn < ranks - rank; ++turn) {
    list.forward(1);
    input_and_weight(1);
  }
  for (Count turn = ranks; turn < std::max(micro_batches, 2 * ranks - 1); ++turn) {
    list.forward(0);
    input_and_weight(0);
    list.forward(1);
    input_and_weight(1);
  }
  for (Count turn = 0; turn < rank; ++turn) {
    list.input(0);
    list.input(1);
  }
  for (Count turn = 0; turn < ranks - rank; ++turn) input_and_weight(0);
  for (const Count chunk : {1, 0}) {
    for (Count turn = 0; turn < rank; ++turn) list.weight(chunk);
  }
}

/// dualpipe/dualpipev.py: DualPipeV.step, and PyTorch's ScheduleDualPipeV. Each half of DualPipe has the same order.
void dualpipe_v(ActionList& list, Count ranks, Count rank, Count micro_batches) {
  const Count inner_ranks = ranks - 1 - rank;
  for (Count turn = 0; turn < 2 * inner_ranks; ++turn) list.forward(0);
  for (Count turn = 0; turn <= rank; ++turn) {
    list.forward(0);
    list.forward(1);
  }
  for (Count turn = 0; turn < inner_ranks; ++turn) {
    list.input(1);
    list.oldest_weight();
    list.forward(1);
  }
  for (Count turn = 0; turn <= micro_batches - 2 * ranks + rank; ++turn) {
    if (turn == 0 && inner_ranks == 0) {  // apart, so that the neighbour has its input sooner
      list.forward(0);
      list.backward(1);
    } else {
      list.pair(0, 1);
    }
    list.pair(1, 0);
  }
  for (Count turn = 0; turn < inner_ranks; ++turn) {
    list.backward(1);
    list.pair(1, 0);
  }
  for (Count turn = 0; turn <= rank; ++turn) list.backward(1 - turn % 2);
  for (Count turn = rank + 1; turn < 2 * (rank + 1); ++turn) list.input(1 - turn % 2);
  for (Count turn = 0; turn < inner_ranks; ++turn) {
    list.oldest_weight();
    list.input(0);
  }
  list.remaining_weights();
}

}  // namespace

std::vector<PipelineAction> compute_actions(const Scenario& job, const PipelineLayout& layout, Count rank) {
  const Count ranks = layout.ranks();
  ActionList list(layout, rank, job.grad_accum);
  switch (ranks > 1 ? job.schedule : Schedule::one_f_one_b) {
    case Schedule::one_f_one_b:
      one_f_one_b(list, layout, rank, job.grad_accum, job.a2a_overlap);
      break;
    case Schedule::zero_bubble:
      zero_bubble(list, layout, rank, job.grad_accum);
      break;
    case Schedule::zbv:
      zero_bubble_v(list, ranks, rank, job.grad_accum);
      break;
    case Schedule::dualpipe:  // dualpipe/dualpipe.py: DualPipe.step
      dualpipe_v(list, ranks / 2, std::min(rank, ranks - 1 - rank), job.grad_accum / 2);
      break;
    case Schedule::dualpipev:
      dualpipe_v(list, ranks, rank, job.grad_accum);
      break;
  }
  return list.take();
}

}  // namespace rankcast
