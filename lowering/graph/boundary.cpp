#include "lowering/graph/boundary.hpp"

#include <utility>

#include "lowering/graph/exchange.hpp"

namespace rankcast::graph {
namespace {

/// Tensor-parallel ranks that all have a tensor send a part each, and the receivers gather it: DeepSpeed's pipeline
/// (runtime/pipe/engine.py, PartitionedTensor) and Megatron-LM before Transformer Engine do so.
bool sends_parts(const Tracer& t) {
  const RankLayout& layout = t.layout;
  return layout.tp > 1 && !layout.sequence_parallel && !t.code.transformer_engine && layout.tokens() % layout.tp == 0;
}

}  // namespace

Boundary boundary_input(Tracer& t, Count stage, const char* name) {
  const Count rows = sends_parts(t) ? t.layout.tokens() / t.layout.tp : t.layout.stream_rows();
  const bool predicted = t.layout.pipeline.mtp_stage().value_or(stage) < stage;
  const Shape shape{stream_dtype(t.model, t.types), rows, t.model.hidden * (predicted ? 1 : t.model.streams)};
  const std::vector shapes(1 + (predicted ? t.model.predictors.size() : 0), shape);
  Boundary tensors = t.stage_input(name, shapes);
  if (!sends_parts(t)) return tensors;
  for (Tensor& tensor : tensors) tensor = gathered_rows(t, tensor);
  return tensors;
}

void boundary_output(Tracer& t, const Boundary& tensors) {
  std::vector<Operand> sent;
  for (const Tensor& tensor : tensors) sent.push_back(sends_parts(t) ? own_part(t, tensor) : tensor);
  t.cut(Cut::Kind::output, std::move(sent));
}

}  // namespace rankcast::graph
