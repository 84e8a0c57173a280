#include "lowering/compose.hpp"

#include <algorithm>
#include <utility>

#include <fmt/core.h>

#include "base/error.hpp"
#include "lowering/generation.hpp"
#include "lowering/step_calls.hpp"

namespace rankcast {

Lowering::Lowering(const Scenario& lowered, const Placement& place, const ModelGraph& traced, Program tables)
    : scenario(lowered),
      placement(place),
      graph(traced),
      pipeline(lowered),
      sharding(sharding_policy(lowered)),
      types(precision_policy(lowered)),
      loop(training_loop(lowered)),
      builder(std::move(tables)) {
  builder.program().rank = place.rank();
}

GroupId Lowering::copy_holders() {
  const Group ranks = placement.group(GroupRole::pipeline);
  const auto both = [&](GroupRole role, Rank first, Rank second) {
    return builder.group({role, ranks.member(first), (second - first) * ranks.stride, 2});
  };
  if (pipeline.copies() == 1) {
    return both(GroupRole::tied_weights, 0, static_cast<Rank>(pipeline.other_embedding_rank(scenario.model->tied())));
  }
  const Rank own = ranks.index_of(placement.rank());
  const Rank opposite = ranks.size - 1 - own;
  return both(GroupRole::mirror, std::min(own, opposite), std::max(own, opposite));
}

namespace {

void bind_use(Program& program, const ParameterUse& use, const Operand& place) {
  Operand& operand = program.operands[use.operand];
  operand.buffer = place.buffer;
  operand.offset += place.offset;
}

void finish_phase(ProgramBuilder& builder, Phase phase, Section section) {
  const BlockId block = builder.finish_block(section);
  builder.program().calls(phase).push_back({block});
}

void require_modest_size(const Program& program) {
  constexpr std::size_t kMaxOpsInStep = 200'000'000;
  std::size_t ops = 0;
  for (const Call& call : program.calls(Phase::steady_step)) ops += program.blocks[call.block].ops.size();
  if (ops <= kMaxOpsInStep) return;
  throw InputError({.key = "grad_accum",
                    .problem = fmt::format("a step has {} operations on one rank; the limit is {}", ops, kMaxOpsInStep),
                    .remedy = "Use fewer micro-batches in a step, and scale the time"});
}

}  // namespace

Program compose_program(Lowering& lowering, const PolicyHooks& policy) {
  ProgramBuilder& builder = lowering.builder;
  Program& program = builder.program();

  builder.append(lowering.graph.setup);
  builder.allocate(program.loss);
  policy.load();
  finish_phase(builder, Phase::load, Section::setup);
  policy.start();
  StepCalls passes(lowering, policy);
  start_generation_engine(lowering);
  finish_phase(builder, Phase::start, Section::setup);

  for (const ParameterUse& use : lowering.graph.weight_uses) bind_use(program, use, policy.weight(use.parameter));
  if (policy.main_gradient) {
    for (const ParameterUse& use : lowering.graph.main_gradient_uses) {
      bind_use(program, use, policy.main_gradient(use.parameter));
    }
  }

  for (const Chunk& chunk : lowering.graph.chunks) {
    for (const Operand& tensor : chunk.carried_over) builder.allocate(tensor);
  }
  if (builder.pending_op_count() > 0) finish_phase(builder, Phase::first_step, Section::forward);

  builder.fill(program.loss);
  const BlockId clear_loss = builder.finish_block(Section::forward);
  for (const Phase phase : {Phase::first_step, Phase::steady_step}) {
    if (lowering.loop.generates) {
      generate_samples(lowering);
      finish_phase(builder, phase, Section::generation);
    }
    program.calls(phase).push_back({clear_loss});
    passes.add_to(phase);
    policy.step(phase == Phase::first_step);
    finish_phase(builder, phase, Section::step);
  }
  policy.save();
  finish_phase(builder, Phase::save, Section::setup);
  require_modest_size(program);
  return std::move(program);
}

}  // namespace rankcast
