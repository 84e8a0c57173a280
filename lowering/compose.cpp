#include "lowering/compose.hpp"

#include <fmt/core.h>

#include "base/error.hpp"

namespace rankcast {

Lowering::Lowering(const Scenario& lowered, const Placement& place, const ModelGraph& traced, Program tables)
    : scenario(lowered),
      placement(place),
      graph(traced),
      sharding(sharding_policy(lowered)),
      types(precision_policy(lowered)),
      loop(training_loop(lowered)),
      builder(std::move(tables)) {
  builder.program().rank = place.rank();
}

namespace detail {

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

}  // namespace detail
}  // namespace rankcast
