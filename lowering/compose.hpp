// Makes a rank's program of three independent parts: the model's passes, the schedule, and a data-parallel policy that
// says where weights live and what happens around modules, to gradients, and in the optimizer step.
#pragma once

#include <concepts>
#include <functional>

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
  const PipelineLayout pipeline;
  const ShardingPolicy sharding;
  const PrecisionPolicy types;
  const TrainingLoop loop;
  ProgramBuilder builder;

  /// The program grows from `tables`, which are the graph's or a copy of them.
  Lowering(const Scenario& lowered, const Placement& place, const ModelGraph& traced, Program tables);
  GroupId group(GroupRole role) { return builder.group(placement.group(role)); }
  /// The two ranks of the pipeline that hold copies of a weight: of the embedding, or under DualPipe of all.
  GroupId copy_holders();
  /// The executor will run this program, so it may hold no kernel::Opaque.
  [[nodiscard]] bool native() const { return scenario.runtime == Runtime::native; }
  /// The factor that turns a sum of gradients over ranks into their mean.
  [[nodiscard]] float averaging() const { return 1 / static_cast<float>(placement.size(GroupRole::data)); }
};

constexpr Section section_of(Direction direction) {
  return direction == Direction::forward ? Section::forward : Section::backward;
}

/// Which pass is being lowered. A backward pass that the schedule splits into I and W is still one pass.
struct MicroStep {
  Direction direction = Direction::forward;
  std::int32_t chunk = 0;
  bool first = true;  // micro-batch of its step, in this chunk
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

/// A DataParallelPolicy without its type.
struct PolicyHooks {
  std::function<Operand(LocalId)> weight, main_gradient;
  std::function<int(const MicroStep&)> variant;
  std::function<void()> load, start, save;
  std::function<void(const MicroStep&)> begin, end;
  std::function<void(const HookPoint&, const MicroStep&)> at;
  std::function<void(bool)> step;
};

Program compose_program(Lowering& lowering, const PolicyHooks& policy);

/// A policy with `main_gradient(LocalId)` also receives the gradients that the graph accumulates in place.
template <DataParallelPolicy Policy>
Program compose(Lowering& lowering, Policy& policy) {
  PolicyHooks hooks{.weight = [&](LocalId parameter) { return policy.weight(parameter); },
                    .variant = [&](const MicroStep& pass) { return policy.variant(pass); },
                    .load = [&] { policy.load(); },
                    .start = [&] { policy.start(); },
                    .save = [&] { policy.save(); },
                    .begin = [&](const MicroStep& pass) { policy.begin(pass); },
                    .end = [&](const MicroStep& pass) { policy.end(pass); },
                    .at = [&](const HookPoint& point, const MicroStep& pass) { policy.at(point, pass); },
                    .step = [&](bool first_step) { policy.step(first_step); }};
  if constexpr (requires { policy.main_gradient(LocalId{}); }) {
    hooks.main_gradient = [&](LocalId parameter) { return policy.main_gradient(parameter); };
  }
  return compose_program(lowering, hooks);
}

}  // namespace rankcast
