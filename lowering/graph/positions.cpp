// Rotary positions, as transformers' apply_rotary_pos_emb and rotate_half compute them or in one kernel.
#include <algorithm>
#include <array>
#include <utility>

#include "lowering/graph/eager.hpp"
#include "lowering/graph/layers.hpp"
#include "lowering/graph/views.hpp"
#include "model/layers/sublayer.hpp"

namespace rankcast::graph {
namespace {

Tensor turned(Tracer& t, const kernel::Rotary& kernel, Tensor x) {
  const bool in_place = (t.code.native || t.code.liger) && x.exclusive();
  if (!in_place) return t.compute(kernel, "rotated", x.shape(), {x});
  t.builder.launch(kernel, {x, out(x)});
  return x;
}

Tensor fused_rotation(Tracer& t, Tensor x, Count head_dim, Count rotary_dim) {
  kernel::Rotary kernel{Direction::forward,
                        t.layout.length,
                        x.width / head_dim,
                        head_dim,
                        rotary_dim,
                        t.layout.first_position,
                        static_cast<float>(t.model.rope_theta)};
  const SlotId slot = x.slot;
  Tensor y = turned(t, kernel, std::move(x));
  kernel.direction = Direction::backward;
  return t.tape.record(std::move(y), {slot}, [&t, kernel](Step& step) { step.dx[0] = turned(t, kernel, step.take()); });
}

Tensor rotate_half(Tracer& t, const Tensor& x) {
  const Shape half = x.shape().wide(x.width / 2);
  const Tensor first = narrow(t, x, half);
  Tensor second = narrow(t, x, half);
  second = scale(t, second, -1);
  return concatenate(t, second, first, x.shape(), "swapped halves");
}

Tensor eager_rotation(Tracer& t, const Tensor& x, Count rotary_dim, const SharedTables& tables) {
  const Shape table = tables.cosines.shape().wide(rotary_dim);
  const Tensor along = multiply(t, x, tables.cosines.part(0, table));
  Tensor across = rotate_half(t, x);
  across = multiply(t, across, tables.sines.part(0, table));
  return add(t, along, across, "rotated");
}

Tensor rotary_table(Tracer& t, const char* name, const Tensor& angles, DType dtype) {
  Tensor table = t.pointwise(name, angles.shape(), {angles});
  table = t.pointwise(name, angles.shape(), {table});
  return dtype == DType::fp32 ? table : t.copy(name, table, dtype);
}

}  // namespace

SharedTables make_shared_tables(Tracer& t, DType dtype, SideInputs side) {
  SharedTables tables{.side = std::move(side)};
  if (t.code.native) return tables;
  const RankLayout& layout = t.layout;
  const std::vector<const Attention*> layers = attention_layers(t.model);
  if (t.scenario.attention == AttentionKind::eager && !layers.empty()) {
    const Count length = t.scenario.seq_len;
    tables.mask = t.pointwise("causal mask", {dtype, layout.batch * length, length}, {});
  }
  Count rotary_dim = 0, lent = 0;
  for (const Attention* each : layers) {
    rotary_dim = std::max(rotary_dim, each->rotary_dim);
    if (each->borrows_keys()) lent = std::max(lent, layout.share(each->kv_heads) * (each->qk_dim + each->value_dim));
  }
  if (lent > 0) tables.lent_keys = t.zeros("shared keys and values", {t.types.compute, layout.tokens(), lent});
  if (rotary_dim == 0) return tables;

  const ModuleCall call(t, t.model.rotary);
  const Tensor angles = t.pointwise("rotary angles", {DType::fp32, layout.length, rotary_dim}, {});
  tables.cosines = rotary_table(t, "cosines", angles, dtype);
  tables.sines = rotary_table(t, "sines", angles, dtype);
  return tables;
}

Tensor rotate(Tracer& t, Tensor x, Count head_dim, Count rotary_dim, const SharedTables& tables) {
  if (rotary_dim == 0) return x;
  if (t.code.fused) return fused_rotation(t, std::move(x), head_dim, rotary_dim);
  if (rotary_dim == head_dim) return eager_rotation(t, x, rotary_dim, tables);
  const Count rotary_width = x.width / head_dim * rotary_dim;
  const std::vector<Tensor> parts = split_columns(t, x, std::array{rotary_width, x.width - rotary_width});
  const Tensor rotated = eager_rotation(t, parts[0], rotary_dim, tables);
  return concatenate(t, rotated, parts[1], x.shape().as(rotated.dtype), "rotated");
}

}  // namespace rankcast::graph
