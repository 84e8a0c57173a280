#include "search/bounds.hpp"

#include <algorithm>
#include <array>
#include <vector>

#include "lowering/graph/layout.hpp"
#include "lowering/schedule.hpp"
#include "machine/machine.hpp"
#include "model/specs/optimizer.hpp"
#include "model/specs/precision.hpp"
#include "model/specs/sharding.hpp"
#include "simulator/cost/cost_model.hpp"

namespace rankcast::search {
namespace {

struct StageFigures {
  PartFigures all_chunks, first_chunk;
  Bytes activations = 0;
};

/// How many passes through `chunk` await their backward pass when a stage starts its first.
Count passes_in_flight(const Scenario& job, Count stage, Count chunk) {
  const Count later = job.pp - stage - 1;
  const Count warm_up = job.vpp == 1 ? later : 2 * later + (job.vpp - 1) * job.pp;
  const Count passes = std::min(warm_up + 1, job.grad_accum * job.vpp);
  const Count round = job.pp * job.vpp;
  return passes / round * job.pp + std::clamp<Count>(passes % round - chunk * job.pp, 0, job.pp);
}

/// By chunk of `layout.pipeline_rank`. A pass begins by receiving at least its rank's part of the residual stream.
std::vector<PartFigures> chunk_figures(const Scenario& job, const PassFigures& figures,
                                       const graph::RankLayout& layout) {
  if (job.pp == 1) return {figures.whole};
  const CostModel costs(*job.machine, job.gpus, job.runtime);
  const Placement placement(job, static_cast<Rank>(layout.pipeline_rank * job.gpus / job.pp));
  const auto receive_time = [&](GroupRole link) {
    const Bytes bytes = layout.tokens() / job.tp * job.model->hidden * size_of(job.compute_dtype());
    return costs.collective(CollectiveKind::receive, bytes, placement.incoming(link)).work;
  };
  const Nanoseconds from_earlier = receive_time(GroupRole::forward_link);
  const Nanoseconds from_later = receive_time(GroupRole::backward_link);
  std::vector<PartFigures> chunks(job.vpp);
  for (Count chunk = 0; chunk < job.vpp; ++chunk) {
    const auto [first, end, embedding, mtp, head] = layout.stage(chunk);
    PartFigures& part = chunks[chunk] = figures.before_layer[end];
    part.add(figures.before_layer[first], -1);
    const Bytes saved = part.saved;
    part.add(embedding ? figures.embedding : PartFigures{.forward = from_earlier});
    part.add(head ? figures.head : PartFigures{.backward = from_later});
    part.saved = saved;  // the head's tensors count by their peak
  }
  return chunks;
}

StageFigures stage_figures(const Scenario& job, const PassFigures& figures, const graph::RankLayout& layout) {
  const std::vector<PartFigures> chunks = chunk_figures(job, figures, layout);
  StageFigures stage{.first_chunk = chunks.front(),
                     .activations = layout.pipeline_rank == job.pp - 1 ? figures.head_peak : 0};
  for (Count chunk = 0; chunk < job.vpp; ++chunk) {
    stage.all_chunks.add(chunks[chunk]);
    stage.activations += chunks[chunk].saved * passes_in_flight(job, layout.pipeline_rank, chunk);
  }
  if (job.pp == 1) stage.activations = figures.peak;
  return stage;
}

/// The schedule played with nothing but the passes' own times: each waits for its stage and for its input.
class BarePipeline {
 public:
  BarePipeline(const Scenario& job, const PassFigures& figures)
      : job_(job), runs_(job.pp * job.vpp), ends_(2 * runs_ * job.grad_accum, kNotYet) {
    graph::RankLayout layout(job, Placement(job, 0));
    for (layout.pipeline_rank = 0; layout.pipeline_rank < job.pp; ++layout.pipeline_rank) {
      stages_.push_back(
          {chunk_figures(job, figures, layout), compute_actions(job, layout.pipeline, layout.pipeline_rank)});
    }
  }

  Nanoseconds duration() {
    for (bool moved = true; moved;) {
      moved = false;
      for (Count stage = 0; stage < job_.pp; ++stage) {
        while (run_next_pass(stage)) moved = true;
      }
    }
    return stages_.front().clock;
  }

 private:
  static constexpr Nanoseconds kNotYet = -1;

  struct Stage {
    std::vector<PartFigures> chunks;
    std::vector<PipelineAction> passes;
    std::size_t done = 0;
    Nanoseconds clock = 0;
  };

  bool run_next_pass(Count index) {
    Stage& stage = stages_[index];
    if (stage.done == stage.passes.size()) return false;
    const PipelineAction& pass = stage.passes[stage.done];
    const bool forward = pass.direction() == Direction::forward;
    const Count run = pass.chunk * job_.pp + index;
    const Count hop = forward ? run : 2 * runs_ - 1 - run;  // on the micro-batch's way there and back
    const Count place = 2 * runs_ * pass.micro_batch + hop;
    const Nanoseconds ready = hop == 0 ? 0 : ends_[place - 1];
    if (ready == kNotYet) return false;
    const PartFigures& chunk = stage.chunks[pass.chunk];
    ends_[place] = stage.clock = std::max(stage.clock, ready) + (forward ? chunk.forward : chunk.backward);
    ++stage.done;
    return true;
  }

  const Scenario& job_;
  Count runs_;  // of layers
  std::vector<Nanoseconds> ends_;
  std::vector<Stage> stages_;
};

/// Under DPO a stage sends before its reference model has run, so the next need not wait for its whole pass.
bool stages_wait(const Scenario& job) { return job.pp == 1 || job.objective == Objective::lm; }

/// The least that the job's data-parallel policy keeps and does for a part of the model.
class PolicyFloor {
 public:
  explicit PolicyFloor(const Scenario& job)
      : job_(job),
        costs_(*job.machine, job.gpus, job.runtime),
        policy_(sharding_policy(job)),
        types_(precision_policy(job)),
        offloaded_(job.offload_optimizer != Offload::none) {
    const Placement placement(job, 0);
    groups_ = {placement.group(GroupRole::shard), placement.group(GroupRole::expert_data)};
  }

  [[nodiscard]] Bytes device_bytes(const PartFigures& part) const {
    return sum(part, [&](const HeldWeights& held, const Group& group) {
      return weight_bytes(held, group) + gradient_bytes(held, group) + (offloaded_ ? 0 : state_bytes(held, group));
    });
  }

  [[nodiscard]] Bytes node_bytes(const PartFigures& part) const {
    if (job_.offload_optimizer != Offload::cpu || !wholly_offloaded()) return 0;
    return owned_state(part) * std::min(costs_.ranks_on_node(), job_.gpus / job_.pp);
  }

  /// The optimizer reads and writes all its state.
  [[nodiscard]] Nanoseconds update_time(const PartFigures& part) const {
    const std::array state{Operand{0, DType::uint8, Access::update, 0, {owned_state(part)}}};
    const Processor processor = offloaded_ && wholly_offloaded() ? Processor::host : Processor::device;
    return costs_.kernel(kernel::OptimizerUpdate{}, state, {}, processor).work;
  }

  /// What the first stage's data-parallel traffic adds to the passes, at the two ends of a step.
  [[nodiscard]] Nanoseconds exposed_traffic(const StageFigures& stage) const {
    const bool buffered = policy_.permanent_gradients;
    if (buffered && !job_.overlap_comm) return reduce_time(stage.all_chunks) + gather_time(stage.all_chunks);
    const PartFigures& chunk = stage.first_chunk;
    return std::max<Nanoseconds>(0, reduce_time(chunk) - chunk.backward) +
           std::max<Nanoseconds>(0, gather_time(chunk) - (buffered ? chunk.forward : 0));
  }

  /// ZeRO-2 and ZeRO-3 reduce in every micro-batch, one bucket after another.
  [[nodiscard]] Nanoseconds all_reductions(const PartFigures& part) const {
    return policy_.reduces_every_micro_batch ? job_.grad_accum * reduce_time(part) : 0;
  }

 private:
  template <class Figure>
  [[nodiscard]] Count sum(const PartFigures& part, const Figure& figure) const {
    return figure(part.weights[0], groups_[0]) + figure(part.weights[1], groups_[1]);
  }

  [[nodiscard]] bool wholly_offloaded() const { return job_.deepspeed.offload_optimizer.ratio >= 1; }

  [[nodiscard]] Bytes owned_state(const PartFigures& part) const {
    return sum(part, [&](const HeldWeights& held, const Group& group) { return state_bytes(held, group); });
  }

  /// FSDP's trained shards are its master weights, and count as state.
  [[nodiscard]] Bytes weight_bytes(const HeldWeights& held, const Group& group) const {
    if (job_.offload_param != Offload::none) return 0;
    if (policy_.shard_is_master) return held.frozen_bytes / group.size;
    if (!policy_.shards_weights) return held.trained_bytes + held.frozen_bytes;
    return (held.trained_bytes + (job_.deepspeed.quantized_nontrainable_weights ? 0 : held.frozen_bytes)) / group.size;
  }

  /// Those that are there while a forward pass runs.
  [[nodiscard]] Bytes gradient_bytes(const HeldWeights& held, const Group& group) const {
    if (policy_.permanent_gradients) return held.trained * size_of(job_.grad_dtype);
    if (offloaded_ || job_.pp > 1) return 0;
    if (job_.grad_accum == 1 && policy_.kind != PolicyKind::zero3) return 0;
    return held.trained_bytes / (policy_.shards_gradients ? group.size : 1);
  }

  [[nodiscard]] Bytes state_bytes(const HeldWeights& held, const Group& group) const {
    const bool has_masters = types_.master == DType::fp32 && held.trained_bytes == 2 * held.trained;
    const Bytes masters = policy_.shard_is_master || has_masters ? held.trained * size_of(types_.master) : 0;
    const Bytes state = masters + moment_bytes(spec_of(job_.optimizer), held.trained, types_.moments);
    return state / (policy_.shards_state ? group.size : 1);
  }

  /// One message takes no longer than its parts do.
  [[nodiscard]] Nanoseconds message_time(CollectiveKind kind, Bytes bytes, const Group& group) const {
    return bytes == 0 || group.size == 1 ? 0 : costs_.collective(kind, bytes, group).work;
  }

  [[nodiscard]] Nanoseconds reduce_time(const PartFigures& part) const {
    if (job_.deepspeed.quantized_gradients) return 0;
    const Bytes width = policy_.permanent_gradients ? size_of(job_.grad_dtype) : 2;
    return sum(part, [&](const HeldWeights& held, const Group& group) {
      return std::min(message_time(CollectiveKind::all_reduce, held.trained * width, group),
                      message_time(CollectiveKind::reduce_scatter, held.trained * width, group));
    });
  }

  /// Of the new weights, where every rank keeps them whole.
  [[nodiscard]] Nanoseconds gather_time(const PartFigures& part) const {
    if (!policy_.gathers_after_step) return 0;
    return sum(part, [&](const HeldWeights& held, const Group& group) {
      return message_time(CollectiveKind::all_gather, held.trained_bytes, group);
    });
  }

  const Scenario& job_;
  CostModel costs_;
  ShardingPolicy policy_;
  PrecisionPolicy types_;
  bool offloaded_;
  std::array<Group, 2> groups_;  // that share dense weights, and experts
};

}  // namespace

Bounds bounds_of(const Scenario& scenario, const PassFigures& figures) {
  const PolicyFloor policy(scenario);
  graph::RankLayout layout(scenario, Placement(scenario, 0));
  Bounds bounds;
  Nanoseconds outside = 0;  // before a stage's first pass and after its last
  for (layout.pipeline_rank = 0; layout.pipeline_rank < scenario.pp; ++layout.pipeline_rank) {
    const StageFigures stage = stage_figures(scenario, figures, layout);
    const PartFigures& part = stage.all_chunks;
    if (layout.pipeline_rank == 0) {
      bounds.host = policy.node_bytes(part);
      if (stages_wait(scenario)) outside = policy.exposed_traffic(stage) + policy.update_time(part);
    }
    bounds.device = std::max(bounds.device, policy.device_bytes(part) + stage.activations);
    bounds.step_time = std::max({bounds.step_time, outside + scenario.grad_accum * (part.forward + part.backward),
                                 scenario.grad_accum * part.host, policy.all_reductions(part)});
    if (stages_wait(scenario)) outside += stage.first_chunk.forward + stage.first_chunk.backward;
  }
  bounds.device += scenario.machine->device.context_bytes();
  return bounds;
}

Nanoseconds scheduled_step_bound(const Scenario& scenario, const PassFigures& figures) {
  if (!stages_wait(scenario)) return 0;
  const PolicyFloor policy(scenario);
  const StageFigures first = stage_figures(scenario, figures, {scenario, Placement(scenario, 0)});
  return BarePipeline(scenario, figures).duration() + policy.exposed_traffic(first) +
         policy.update_time(first.all_chunks);
}

}  // namespace rankcast::search
