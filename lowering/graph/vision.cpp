// In the order of transformers' modeling_qwen3_vl.py, Qwen3VLVisionModel.forward, which the other towers share.
#include "lowering/graph/vision.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "lowering/graph/attention_core.hpp"
#include "lowering/graph/eager.hpp"
#include "lowering/graph/layers.hpp"
#include "lowering/graph/linear.hpp"
#include "lowering/graph/recompute.hpp"
#include "lowering/graph/views.hpp"
#include "model/layers/tower.hpp"

namespace rankcast::graph {
namespace {

/// What all of a tower's blocks work with.
struct TowerPass {
  Tracer& t;
  const Tower& tower;
  Count images, patches;  // the second in each
  SharedTables tables;

  [[nodiscard]] Qkv project(const Tensor& x, const Attention& attention) const {
    if (!attention.qkv) {
      return {normalize(t, linear(t, x, attention.query, "query"), attention.query_norm),
              normalize(t, linear(t, x, attention.key, "key"), attention.key_norm),
              normalize(t, linear(t, x, attention.value, "value"), attention.value_norm)};
    }
    const Count width = attention.qkv.out / 3;
    const std::vector<Tensor> parts =
        split_columns(t, linear(t, x, attention.qkv, "query, key, value"), std::array{width, width, width});
    return {parts[0], parts[1], parts[2]};
  }

  [[nodiscard]] Tensor attend_to_patches(const Tensor& x, const Attention& attention) const {
    const ModuleCall call(t, attention.module);
    Qkv qkv = project(x, attention);
    for (Tensor* part : {&qkv.query, &qkv.key}) {
      if (tower.rotates_in_fp32 && !t.code.fused) *part = cast(t, *part, DType::fp32);
      *part = rotate(t, std::move(*part), attention.qk_dim, attention.rotary_dim, tables);
    }
    for (Tensor* part : {&qkv.query, &qkv.key, &qkv.value}) *part = cast(t, *part, t.types.compute);
    // Windows are sequences of their own. Where they do not tile the image, equal and smaller ones stand for them.
    Count length = attention.window > 0 ? std::min(attention.window, patches) : patches;
    while (patches % length != 0) --length;
    kernel::Attend sizes = attention_sizes(t, qkv, attention, images * patches / length);
    sizes.window = 0;
    return linear(t, attend_on_rank(t, qkv, sizes, attention, {}), attention.output, "attention projection");
  }

  [[nodiscard]] Tensor run_block(Tensor stream, const Block& block) const {
    for (const Sublayer& sublayer : block.sublayers) {
      Tensor hidden = normalize(t, stream, sublayer.before);
      const Attention* attention = attention_of(sublayer.layer);
      hidden = attention != nullptr ? attend_to_patches(hidden, *attention)
                                    : unsplit_feed_forward(t, hidden, std::get<Mlp>(sublayer.layer));
      hidden = normalize(t, hidden, sublayer.after);
      if (sublayer.layer_scale != kNone) hidden = multiply(t, hidden, t.weight(sublayer.layer_scale), "scaled");
      stream = add(t, stream, hidden, "residual stream");
    }
    return stream;
  }
};

/// `x` in rows of `width`: a view where that merges whole rows, and a copy where other tensors are joined to it.
Tensor in_rows_of(Tracer& t, const Tensor& x, Count width) {
  if (width % x.width == 0 && x.elements.scale % width == 0) return x.reshaped(width);
  return reduce_to(t, x, x.shape().wide(width));
}

Tensor run_projector(Tracer& t, Tensor x, const Projector& projector) {
  for (const auto& step : projector) {
    if (const auto* norm = std::get_if<Norm>(&step)) x = normalize(t, in_rows_of(t, x, norm->width), *norm);
    if (const auto* layer = std::get_if<Linear>(&step))
      x = linear(t, in_rows_of(t, x, layer->in), *layer, "image tokens");
    if (const auto* mlp = std::get_if<Mlp>(&step)) x = unsplit_feed_forward(t, x, *mlp);
    if (std::holds_alternative<Activation>(step)) x = function_of_input(t, x, "activation");
    if (const auto* pooling = std::get_if<Pooling>(&step))
      x = reduce_to(t, x, x.shape().tall(ceil_div(x.rows().scale, pooling->patches)));
  }
  return x;
}

Tensor embed_patches(Tracer& t, const Tower& tower, Count patches) {
  const Tensor pixels = t.zeros("pixels", {DType::fp32, patches, tower.patch_embedding.in});
  Tensor x = linear(t, normalize(t, pixels, tower.pixel_norm), tower.patch_embedding, "patch embeddings");
  x = normalize(t, x, tower.patch_norm);
  for (const ParameterId table : tower.position_tables) {
    const ModuleCall call(t, t.owner_of(table));
    x = add_rows_of(t, x, t.weight(table), "patch embeddings");
  }
  return normalize(t, x, tower.first_norm);
}

}  // namespace

std::vector<Tensor> encode_images(Tracer& t, const Tower& tower) {
  TowerPass pass{t, tower, t.layout.batch * t.scenario.images, patches_in_image(tower, t.scenario.image_patches)};
  std::vector<Tensor> features(1);
  Tensor x;
  {
    const ModuleCall call(t, tower.module);
    x = embed_patches(t, tower, pass.images * pass.patches);
    const Count rotary_dim = tower.blocks.empty() ? 0 : attention_of(tower.blocks[0].sublayers[0].layer)->rotary_dim;
    if (rotary_dim > 0) {
      const Shape table{tower.rotates_in_fp32 ? DType::fp32 : x.dtype, x.rows(), rotary_dim};
      pass.tables = {t.zeros("cosines", table), t.zeros("sines", table)};
    }
    for (Count index = 0; index < tower.used_blocks; ++index) {
      const Block& block = tower.blocks[index];
      const auto region = [pass, &block](std::span<const Tensor> inputs) { return pass.run_block(inputs[0], block); };
      {
        const ModuleCall running(t, block.module);
        x = t.scenario.recompute == Recompute::full ? checkpoint(t, {&x, 1}, usual_rerun(t), region) : region({&x, 1});
      }
      for (const TowerTap& tap : tower.taps) {
        if (tap.block == index) features.push_back(run_projector(t, x, tap.projector));
      }
    }
    x = normalize(t, x, tower.last_norm);
  }
  features.front() = run_projector(t, std::move(x), tower.projector);
  return features;
}

Tensor scatter_images(Tracer& t, const Tensor& stream, const Tensor& features) {
  return t.tape.record(t.pointwise("embeddings", stream.shape(), {stream, features}), {stream.slot, features.slot},
                       [&t, shape = features.shape()](Step& step) {
                         const Tensor& dy = step.dy[0];
                         if (step.wants(1)) step.dx[1] = t.opaque(Pattern::indexed, "image gradient", shape, {dy});
                         if (step.wants(0)) step.dx[0] = t.pointwise("input gradient", dy.shape(), {dy});
                       });
}

}  // namespace rankcast::graph
