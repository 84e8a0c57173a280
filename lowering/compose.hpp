// Makes a rank's program of three independent parts: the model's passes, the schedule, and a data-parallel policy that
// says where weights live and what happens around modules, to gradients, and in the optimizer step.
#pragma once

#include <concepts>
#include <map>
#include <tuple>
#include <utility>

#include "lowering/graph/model_graph.hpp"
#include "lowering/placement.hpp"
#include "lowering/schedule.hpp"
#include "model/specs/precision.hpp"
#include "model/specs/sharding.hpp"
#include "model/specs/training_loop.hpp"
#include "program/builder.hpp"

namespace rankcast {

/// The ranks that hold the same copy of a dense or an expert tensor.
constexpr GroupRole replicas_of(bool expert) { return expert ? GroupRole::expert_data : GroupRole::data; }

/// What a policy works with.
struct Lowering {
  const Scenario& scenario;
  const Placement& placement;
  const ModelGraph& graph;
  const ShardingPolicy sharding;
  const PrecisionPolicy types;
  const TrainingLoop loop;
  ProgramBuilder builder;

  /// The program grows from `tables`, which are the graph's or a copy of them.
  Lowering(const Scenario& lowered, const Placement& place, const ModelGraph& traced, Program tables);
  GroupId group(GroupRole role) { return builder.group(placement.group(role)); }
  /// The executor will run this program, so it may hold no kernel::Opaque.
  [[nodiscard]] bool native() const { return scenario.runtime == Runtime::native; }
  /// The factor that turns a sum of gradients over ranks into their mean.
  [[nodiscard]] float averaging() const { return 1 / static_cast<float>(placement.size(GroupRole::data)); }
};

/// Which pass is being lowered.
struct MicroStep {
  Direction direction = Direction::forward;
  std::int32_t chunk = 0;
  bool first = true;  // micro-batch of its step
  bool last = true;
  bool first_step = false;  // of the job
};

/// The variant() of a policy whose backward passes differ by their place in the step, and whose forward passes do not.
constexpr int variant_by_place(const MicroStep& pass) {
  return pass.direction == Direction::forward ? 0 : (pass.first ? 1 : 0) + (pass.last ? 2 : 0);
}

/// Passes of one direction and chunk with the same variant() are lowered once, where the first of them runs, and then
/// called again. So they must all begin with the same buffers of the policy alive, and all end so too.
template <class Policy>
concept DataParallelPolicy =
    requires(Policy policy, LocalId parameter, MicroStep pass, HookPoint point, bool first_step) {
      {
        policy.weight(parameter)
      } -> std::convertible_to<Operand>;  // one place for the whole job, alive while it is read
      { policy.variant(pass) } -> std::convertible_to<int>;
      policy.load();
      policy.start();
      policy.begin(pass);
      policy.at(point, pass);
      policy.end(pass);
      policy.step(first_step);
      policy.save();
    };

namespace detail {

void bind_use(Program& program, const ParameterUse& use, const Operand& place);
void finish_phase(ProgramBuilder& builder, Phase phase, Section section);
/// Throws InputError once a program has more operations than rankcast programs.
void require_modest_size(const Program& program);

template <DataParallelPolicy Policy>
BlockId replay(Lowering& lowering, Policy& policy, const MicroStep& step) {
  ProgramBuilder& builder = lowering.builder;
  const bool forward = step.direction == Direction::forward;
  const Chunk& chunk = lowering.graph.chunks[step.chunk];
  const Pass& pass = forward ? chunk.forward : chunk.backward;
  const std::span<const Op> ops = pass.ops;

  policy.begin(step);
  std::size_t done = 0;
  for (const HookPoint& point : pass.hook_points) {
    builder.append(ops.subspan(done, point.position - done));
    done = point.position;
    const auto scope = builder.within(point.module);
    policy.at(point, step);
  }
  builder.append(ops.subspan(done));
  policy.end(step);
  return builder.finish_block(forward ? Section::forward : Section::backward);
}

}  // namespace detail

/// A policy with `main_gradient(LocalId)` also receives the gradients that the graph accumulates in place.
template <DataParallelPolicy Policy>
Program compose(Lowering& lowering, Policy& policy) {
  ProgramBuilder& builder = lowering.builder;
  Program& program = builder.program();

  builder.append(lowering.graph.setup);
  builder.allocate(program.loss);
  policy.load();
  detail::finish_phase(builder, Phase::load, Section::setup);
  policy.start();
  detail::finish_phase(builder, Phase::start, Section::setup);

  for (const ParameterUse& use : lowering.graph.weight_uses) {
    detail::bind_use(program, use, policy.weight(use.parameter));
  }
  if constexpr (requires { policy.main_gradient(LocalId{}); }) {
    for (const ParameterUse& use : lowering.graph.main_gradient_uses) {
      detail::bind_use(program, use, policy.main_gradient(use.parameter));
    }
  }

  for (const Chunk& chunk : lowering.graph.chunks) {
    for (const Operand& tensor : chunk.carried_over) builder.allocate(tensor);
  }
  if (builder.pending_op_count() > 0) detail::finish_phase(builder, Phase::first_step, Section::forward);

  builder.fill(program.loss);
  const BlockId clear_loss = builder.finish_block(Section::forward);
  const auto schedule = schedule_step(lowering.scenario, lowering.placement.index(GroupRole::pipeline));
  std::map<std::tuple<Direction, std::int32_t, int>, BlockId> lowered;
  for (const Phase phase : {Phase::first_step, Phase::steady_step}) {
    program.calls(phase).push_back({clear_loss});
    for (const ScheduledPass& pass : schedule) {
      const MicroStep step{pass.direction, pass.chunk, pass.micro_batch == 0,
                           pass.micro_batch == lowering.scenario.grad_accum - 1, phase == Phase::first_step};
      const auto [entry, is_new] = lowered.try_emplace({pass.direction, pass.chunk, policy.variant(step)});
      if (is_new) entry->second = detail::replay(lowering, policy, step);
      program.calls(phase).push_back({entry->second, pass.micro_batch, pass.slot});
      if (pass.slot >= program.slot_count) program.slot_count = pass.slot + 1;
    }
    policy.step(phase == Phase::first_step);
    detail::finish_phase(builder, phase, Section::step);
  }
  policy.save();
  detail::finish_phase(builder, Phase::save, Section::setup);
  detail::require_modest_size(program);
  return std::move(program);
}

}  // namespace rankcast
