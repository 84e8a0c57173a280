// After deepspeed/runtime/zero/stage_1_and_2.py: allreduce_bucket, allreduce_and_copy.
#include "lowering/deepspeed/coalesced.hpp"

namespace rankcast::zero {
namespace {

/// Calls `visit(values, position)` for each stretch of adjacent fragments that `selected` accepts.
template <class Select, class Visit>
void for_each_stretch(std::span<const ReducedFragment> fragments, Select selected, Visit visit) {
  Count position = 0;
  for (std::size_t index = 0; index < fragments.size();) {
    Operand stretch = fragments[index].values;
    const bool taken = selected(fragments[index]);
    for (++index; index < fragments.size(); ++index) {
      if (selected(fragments[index]) != taken || !follows(stretch, fragments[index].values)) break;
      stretch.elements.scale += fragments[index].values.elements.scale;
    }
    if (taken) visit(stretch, position);
    position += stretch.elements.scale;
  }
}

void reduce_flat(Engine& engine, const Operand& flat, const Reduction& reduction) {
  ProgramBuilder& builder = engine.builder;
  const bool casts = flat.dtype != engine.types.reduction;
  const Operand message =
      casts ? engine.cast(flat, engine.types.reduction, "gradients cast for reduction", Category::buckets) : flat;
  if (reduction.scale != 1) builder.copy(message, message, reduction.scale);
  if (reduction.root == kNone) {
    builder.all_reduce(reduction.group, message);
  } else {
    builder.collective({CollectiveKind::reduce, reduction.group, false, reduction.root}, message, message);
  }
  if (!casts) return;
  builder.copy(message, flat);
  builder.release(message);
}

void reduce_message(Engine& engine, std::span<const ReducedFragment> fragments, Count elements,
                    const Reduction& reduction) {
  if (fragments.size() == 1) {
    reduce_flat(engine, fragments[0].values, reduction);
    return;
  }
  ProgramBuilder& builder = engine.builder;
  const Operand flat =
      builder.allocate("concatenated gradients", fragments[0].values.dtype, elements, Category::buckets);
  for_each_stretch(
      fragments, [](const ReducedFragment&) { return true; },
      [&](const Operand& values, Count position) {
        builder.copy(values, flat.slice(position, values.elements.scale));
      });
  reduce_flat(engine, flat, reduction);
  for_each_stretch(
      fragments, [](const ReducedFragment& fragment) { return fragment.wanted; },
      [&](const Operand& values, Count position) {
        builder.copy(flat.slice(position, values.elements.scale), values);
      });
  builder.release(flat);
}

}  // namespace

void reduce_coalesced(Engine& engine, std::span<const ReducedFragment> fragments, const Reduction& reduction) {
  std::size_t first = 0;
  Count elements = 0;
  for (std::size_t next = 1; next <= fragments.size(); ++next) {
    elements += fragments[next - 1].values.elements.scale;
    const bool full = reduction.split_above > 0 && elements > reduction.split_above;
    if (!full && next < fragments.size()) continue;
    reduce_message(engine, fragments.subspan(first, next - first), elements, reduction);
    first = next;
    elements = 0;
  }
}

}  // namespace rankcast::zero
