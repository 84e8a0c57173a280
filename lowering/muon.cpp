#include "lowering/muon.hpp"

#include <algorithm>

#include "model/specs/optimizer.hpp"

namespace rankcast {
namespace {

constexpr int kNewtonSchulzSteps = 5;

struct Sides {
  Count shorter, longer;
};

Sides sides_of(const Scenario& scenario, const LocalParameter& parameter) {
  const std::vector<Count>& shape = scenario.model->parameters[parameter.source].shape;
  const auto [shorter, longer] = std::minmax(shape.back(), shape[shape.size() - 2]);
  return {shorter, longer};
}

void gather_in_place(Lowering& lowering, GroupRole role, const Operand& matrix) {
  const Count ranks = lowering.placement.size(role);
  const Count part = matrix.elements.scale / ranks;
  lowering.builder.all_gather(lowering.group(role), matrix.slice(lowering.placement.index(role) * part, part),
                              matrix.slice(0, ranks * part));
}

/// X becomes a X + (b A + c A A) X, where A = X Xᵀ, in bf16.
void iterate(ProgramBuilder& builder, const Operand& x, Sides sides) {
  const auto [shorter, longer] = sides;
  const Operand gram = builder.allocate("Gram matrix", x.dtype, shorter * shorter, Category::temporaries);
  const Operand factor = builder.allocate("Newton-Schulz factor", x.dtype, gram.elements, Category::temporaries);
  const Operand next = builder.allocate("next Muon update", x.dtype, x.elements, Category::temporaries);
  builder.launch(kernel::Opaque{kernel::Opaque::Pattern::reduction}, {inout(x)});
  for (int step = 0; step < kNewtonSchulzSteps; ++step) {
    const Operand& from = step % 2 == 0 ? x : next;
    const Operand& to = step % 2 == 0 ? next : x;
    builder.launch(kernel::Matmul{shorter, shorter, longer}, {from, from, {}, out(gram)});
    builder.launch(kernel::Matmul{shorter, shorter, shorter}, {gram, gram, {}, out(factor)});
    builder.launch(kernel::Matmul{shorter, longer, shorter, kernel::Transpose::a_b}, {factor, from, {}, out(to)});
  }
  for (const Operand& temporary : {next, factor, gram}) builder.release(temporary);
}

}  // namespace

bool is_orthogonalised(const Scenario& scenario, const LocalParameter& parameter) {
  if (!spec_of(scenario.optimizer).whole_matrices || !parameter.trainable || parameter.layer == kNone) return false;
  const Parameter& source = scenario.model->parameters[parameter.source];
  return source.shape.size() > 1 && source.role != ParameterRole::bias && source.role != ParameterRole::embedding;
}

std::vector<Matrices> matrices_of(const Scenario& scenario, const ModelGraph& graph, std::span<const LocalId> members) {
  std::vector<Matrices> matrices;
  for (const LocalId id : members) {
    const LocalParameter& parameter = graph.parameters[id];
    if (!is_orthogonalised(scenario, parameter)) continue;
    const auto [shorter, longer] = sides_of(scenario, parameter);
    const Count cut = !parameter.tensor_sharded ? 1 : parameter.expert ? scenario.expert_tp : scenario.tp;
    matrices.push_back({id, ceil_div(parameter.elements * cut, shorter * longer)});
  }
  return matrices;
}

void orthogonalise(Lowering& lowering, std::span<const Matrices> matrices) {
  ProgramBuilder& builder = lowering.builder;
  const auto stream = builder.on(builder.stream() == Stream::host ? Stream::compute : builder.stream());
  for (const auto& [id, count] : matrices) {
    const LocalParameter& parameter = lowering.graph.parameters[id];
    const auto module = builder.within(parameter.module);
    const Sides sides = sides_of(lowering.scenario, parameter);
    for (Count matrix = 0; matrix < count; ++matrix) {
      const Operand x =
          builder.allocate("Muon update", DType::bf16, sides.shorter * sides.longer, Category::temporaries);
      builder.fill(x);
      if (lowering.sharding.shards_by_rows && !parameter.expert) gather_in_place(lowering, GroupRole::shard, x);
      // megatron/core/optimizer/emerging_optimizers.py, TensorParallelMuon, in its mode "duplicated".
      if (parameter.tensor_sharded) gather_in_place(lowering, GroupRole::tensor, x);
      iterate(builder, x, sides);
      builder.release(x);
    }
  }
}

}  // namespace rankcast
