#include "lowering/graph/auxiliary_loss.hpp"

#include <ranges>
#include <utility>

namespace rankcast::graph {
namespace {

void insert_ops(Pass& pass, std::size_t position, std::span<const Op> ops) {
  pass.ops.insert(pass.ops.begin() + static_cast<std::ptrdiff_t>(position), ops.begin(), ops.end());
  for (HookPoint& point : pass.hook_points) {
    if (std::cmp_greater(point.position, position)) point.position += static_cast<std::int32_t>(ops.size());
  }
}

}  // namespace

std::vector<Operand> StoredAuxiliaryLosses::carry_into(Pass& forward, Recorder& recorder) {
  ProgramBuilder& builder = recorder.builder;
  const ScopedValue category(recorder.category, Category::temporaries);  // as in the backward pass
  std::vector<Op> backward = builder.take_ops();
  std::vector<Operand> carried;
  for (auto& [layer, loss] : losses_ | std::views::reverse) {
    const auto scope = builder.within(layer);
    loss.steps.clear();
    // The next pass allocates the same buffers again, so each release becomes a move into a buffer of its own.
    for (const Op& release : builder.take_ops()) {
      const Extent bytes = builder.program().buffers[release.subject].bytes;
      carried.push_back(builder.declare("kept by the auxiliary loss", DType::uint8, bytes, Category::activations));
      backward.push_back({.kind = OpKind::rename, .subject = release.subject, .detail = carried.back().buffer});
      builder.release(carried.back());
    }
    insert_ops(forward, loss.replaced_at, builder.take_ops());
  }
  losses_.clear();
  builder.append(backward);
  return carried;
}

}  // namespace rankcast::graph
