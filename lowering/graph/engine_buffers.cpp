#include "lowering/graph/engine_buffers.hpp"

#include <set>
#include <utility>

namespace rankcast::graph {
namespace {

/// transformer_engine/pytorch/module/base.py, initialize_ub: a buffer of all tokens for each gather and each reduction
/// of the four linear layers of a block. What is gathered is fp8 under fp8.
void allocate_user_buffers(Tracer& t) {
  constexpr Count kGathers = 8, kReductions = 4;
  const Bytes wide = size_of(t.types.compute);
  const Bytes bytes = t.layout.tokens() * t.model.hidden * (kGathers * (t.types.fp8 ? 1 : wide) + kReductions * wide);
  t.builder.allocate_external("user buffers (tp_overlap)", DType::uint8, bytes);
}

/// The same file's get_dummy_wgrad: a gradient for each shape of matrix in the layers.
void allocate_placeholder_gradients(Tracer& t) {
  std::set<std::pair<Count, Count>> shapes;
  for (const LocalParameter& parameter : t.held.parameters) {
    const Parameter& source = t.model.parameters[parameter.source];
    if (parameter.layer == kNone || source.role != ParameterRole::matrix) continue;
    const auto scope = t.builder.within(parameter.module);
    const Count elements = source.shape.size() > 2 ? parameter.elements / parameter.rows : parameter.elements;
    if (parameter.trainable && shapes.emplace(parameter.rows, elements).second) {
      t.builder.allocate("placeholder gradient", parameter.dtype, elements, Category::gradients);
    }
  }
}

}  // namespace

void allocate_engine_buffers(Tracer& t) {
  if (!t.code.transformer_engine) return;
  allocate_placeholder_gradients(t);
  if (t.code.overlaps_tensor_traffic) allocate_user_buffers(t);
}

}  // namespace rankcast::graph
