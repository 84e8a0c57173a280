// Attention's projections, as transformers' modeling files and Megatron's transformer/attention.py and
// multi_latent_attention.py make them.
#include <array>
#include <utility>

#include "lowering/graph/attention_core.hpp"
#include "lowering/graph/eager.hpp"
#include "lowering/graph/exchange.hpp"
#include "lowering/graph/layers.hpp"
#include "lowering/graph/linear.hpp"
#include "lowering/graph/recompute.hpp"
#include "lowering/graph/views.hpp"

namespace rankcast::graph {
namespace {

struct Projected : Qkv {
  Tensor gate;
};

/// Takes the gate from each head's columns, if there is one, and norms the rest.
void take_query(Tracer& t, Projected& heads, Tensor projected, const Attention& attention) {
  if (attention.gated) {
    std::vector<Tensor> halves = split_columns(t, projected, std::array{projected.width / 2, projected.width / 2});
    halves[1].strided = true;
    heads.gate = contiguous(t, halves[1]);
    projected = halves[0];
  }
  heads.query = normalize(t, projected, attention.query_norm);
}

Projected project_separately(Tracer& t, const Tensor& x, const Attention& attention) {
  Projected heads;
  take_query(t, heads, column_linear(t, x, attention.query, "query"), attention);
  if (!attention.key) return heads;
  heads.key = column_linear(t, x, attention.key, "key");
  if (!attention.value) heads.value = heads.key;
  heads.key = normalize(t, heads.key, attention.key_norm);
  if (attention.value) heads.value = column_linear(t, x, attention.value, "value");
  heads.value = normalize(t, heads.value, attention.value_norm);
  return heads;
}

Projected project_together(Tracer& t, const Tensor& x, const Attention& attention) {
  const Count kv_heads = t.layout.share(attention.kv_heads);
  std::vector widths{t.layout.share(attention.heads) * attention.qk_dim * (attention.gated ? 2 : 1),
                     kv_heads * attention.qk_dim};
  if (attention.qkv || attention.value) widths.push_back(kv_heads * attention.value_dim);
  const std::vector<Tensor> parts = split_columns(
      t, column_linear(t, x, attention.qkv ? attention.qkv : attention.query, "query, key, value"), widths);
  Projected heads;
  take_query(t, heads, parts[0], attention);
  heads.key = normalize(t, parts[1], attention.key_norm);
  heads.value = normalize(t, parts.back(), attention.value_norm);
  // Transformer Engine wants the value laid out like the rotated key, and its copy lets the packed tensor go.
  heads.value.strided = t.code.transformer_engine && attention.rotary_dim > 0 && !attention.value_norm;
  heads.value = contiguous(t, heads.value);
  return heads;
}

Projected project_heads(Tracer& t, const Tensor& x, const Attention& attention, const SharedTables& tables) {
  const Tensor input = column_input(t, x);
  const bool together = attention.qkv || fused_with(t.code, attention.query, attention.key);
  Projected heads = together ? project_together(t, input, attention) : project_separately(t, input, attention);
  if (attention.gate) heads.gate = column_linear(t, input, attention.gate, "gate");
  heads.query = rotate(t, std::move(heads.query), attention.qk_dim, attention.rotary_dim, tables);
  if (attention.borrows_keys()) {
    const Shape shape = tables.lent_keys.shape().wide(t.layout.share(attention.kv_heads) * attention.qk_dim);
    heads.key = heads.value = tables.lent_keys.part(0, shape);
  } else {
    heads.key = rotate(t, std::move(heads.key), attention.qk_dim, attention.rotary_dim, tables);
  }
  return heads;
}

Tensor expand_latent(Tracer& t, const Tensor& x, const Norm& norm, const Linear& up, const char* name) {
  Tensor input = normalize(t, x, norm);
  input = column_input(t, input);
  return column_linear(t, input, up, name);
}

/// megatron/core/fusions/fused_mla_yarn_rope_apply.py turns the query's rotary columns in place, and no others.
Tensor turn_in_place(Tracer& t, Tensor query, Count rotary_width) {
  const auto turn = [&t, rotary_width](const Tensor& x) { t.update(x.part(0, x.shape().wide(rotary_width))); };
  turn(query);
  const SlotId slot = query.slot;
  return t.tape.record(std::move(query), {slot},
                       [&t, turn](Step& step) { turn(step.dx[0] = t.writable(step.take())); });
}

Tensor expand_query(Tracer& t, const Tensor& compressed, const Attention& attention, const SharedTables& tables) {
  const LatentProjections& latent = *attention.latent;
  Tensor query =
      expand_latent(t, compressed, latent.query_norm, latent.query_down ? latent.query_up : attention.query, "query");
  if (t.code.transformer_engine && attention.rotary_dim > 0)
    return turn_in_place(t, std::move(query), t.layout.share(attention.heads) * attention.rotary_dim);
  return rotate(t, std::move(query), attention.qk_dim, attention.rotary_dim, tables);
}

/// Keys and values come from one narrow tensor, and all heads share the key's rotary part.
Qkv expand_keys(Tracer& t, Tensor query, const Tensor& both, const Attention& attention, const SharedTables& tables) {
  const LatentProjections& latent = *attention.latent;
  const Count heads = t.layout.share(attention.heads), shared = latent.kv_down.out - latent.kv_up.in;
  const std::vector<Tensor> compressed = split_columns(t, both, std::array{latent.kv_up.in, shared});
  Tensor shared_key = enter_tensor_region(t, compressed[1]);
  shared_key = rotate(t, std::move(shared_key), shared, attention.rotary_dim, tables);
  const std::vector<Tensor> expanded =
      split_columns(t, expand_latent(t, compressed[0], latent.kv_norm, latent.kv_up, "key and value"),
                    std::array{heads * (attention.qk_dim - shared), heads * attention.value_dim});
  Tensor value = expanded[1];
  value.strided = t.code.transformer_engine;
  const Shape shape = query.shape();
  return {std::move(query), concatenate(t, expanded[0], shared_key, shape, "key"), contiguous(t, value)};
}

/// DeepSeek's multi-latent attention.
Tensor attend_through_latents(Tracer& t, const Tensor& x, const Attention& attention, const SharedTables& tables,
                              Qkv& qkv) {
  const LatentProjections& latent = *attention.latent;
  Tensor query = latent.query_down ? linear(t, x, latent.query_down, "latent query") : x;
  if (attention.indexer) select_keys(t, x, query, attention);
  if (!t.scenario.recompute_modules.contains(RecomputedModule::mla_up_proj)) {
    query = expand_query(t, query, attention, tables);
    qkv = expand_keys(t, std::move(query), linear(t, x, latent.kv_down, "latent key and value"), attention, tables);
    return attend(t, qkv, attention, tables.mask);
  }
  CheckpointWithoutOutput expansion(t, true);
  const std::vector<Tensor> heads = expansion.run_several(
      std::array{query, linear(t, x, latent.kv_down, "latent key and value")}, [&](std::span<const Tensor> inputs) {
        const Qkv all = expand_keys(t, expand_query(t, inputs[0], attention, tables), inputs[1], attention, tables);
        return std::vector{all.query, all.key, all.value};
      });
  return expansion.discard_until_gradient_of(attend(t, {heads[0], heads[1], heads[2]}, attention, tables.mask));
}

}  // namespace

Tensor self_attention(Tracer& t, const Tensor& x, const Attention& attention, const SharedTables& tables) {
  const ModuleCall call(t, attention.module);
  Projected heads = attention.latent ? Projected() : project_heads(t, x, attention, tables);  // live until the end
  if (attention.indexer && !attention.latent) select_keys(t, x, x, attention);
  Tensor output = attention.latent ? attend_through_latents(t, x, attention, tables, heads)
                                   : attend(t, heads, attention, tables.mask);
  if (heads.gate) {
    output = multiply(t, output, function_of_output(t, heads.gate, "sigmoid"), "gated attention output");
  } else {
    output.saved_anyway = !recomputes_attention(t);
  }
  return row_linear(t, output, attention.output, "attention projection");
}

}  // namespace rankcast::graph
