#include "lowering/graph/engine_buffers.hpp"

#include <set>
#include <utility>

namespace rankcast::graph {

/// Transformer Engine keeps a placeholder gradient for each shape of matrix in the layers, and in fp8 two copies of
/// each matrix, one of them transposed.
void allocate_engine_buffers(Tracer& t) {
  if (!t.code.transformer_engine) return;
  std::set<std::pair<Count, Count>> shapes;
  for (const LocalParameter& parameter : t.held.parameters) {
    const Parameter& source = t.model.parameters[parameter.source];
    if (parameter.layer == kNone || source.role != ParameterRole::matrix) continue;
    const auto scope = t.builder.within(parameter.module);
    if (t.types.fp8) t.builder.allocate("fp8 weights", DType::fp8, 2 * parameter.elements, Category::weights);
    const Count elements = source.shape.size() > 2 ? parameter.elements / parameter.rows : parameter.elements;
    if (parameter.trainable && shapes.emplace(parameter.rows, elements).second) {
      t.builder.allocate("placeholder gradient", parameter.dtype, elements, Category::gradients);
    }
  }
}

}  // namespace rankcast::graph
