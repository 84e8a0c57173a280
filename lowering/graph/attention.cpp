#include <array>
#include <utility>

#include "lowering/graph/attention_core.hpp"
#include "lowering/graph/exchange.hpp"
#include "lowering/graph/layers.hpp"
#include "lowering/graph/linear.hpp"
#include "lowering/graph/views.hpp"

namespace rankcast::graph {
namespace {

Qkv project_separately(Tracer& t, const Tensor& x, const Attention& attention) {
  Qkv qkv;
  qkv.query = column_linear(t, x, attention.query, "query");
  qkv.query = normalize(t, qkv.query, attention.query_norm);
  qkv.key = column_linear(t, x, attention.key, "key");
  qkv.key = normalize(t, qkv.key, attention.key_norm);
  qkv.value = column_linear(t, x, attention.value, "value");
  return qkv;
}

Qkv project_together(Tracer& t, const Tensor& x, const Attention& attention) {
  const Count kv_heads = t.layout.share(attention.kv_heads);
  const std::array widths{t.layout.share(attention.heads) * attention.qk_dim, kv_heads * attention.qk_dim,
                          kv_heads * attention.value_dim};
  const std::vector<Tensor> parts = split_columns(
      t, column_linear(t, x, attention.qkv ? attention.qkv : attention.query, "query, key, value"), widths);
  Qkv qkv{normalize(t, parts[0], attention.query_norm), normalize(t, parts[1], attention.key_norm), parts[2]};
  // Transformer Engine wants the value laid out like the rotated key, and its copy lets the packed tensor go.
  qkv.value.strided = t.code.transformer_engine && attention.rotary_dim > 0;
  qkv.value = contiguous(t, qkv.value);
  return qkv;
}

Qkv project_heads(Tracer& t, const Tensor& x, const Attention& attention, const SharedTables& tables) {
  const Tensor input = column_input(t, x);
  const bool together = attention.qkv || fused_with(t.code, attention.query, attention.key);
  Qkv qkv = together ? project_together(t, input, attention) : project_separately(t, input, attention);
  qkv.query = rotate(t, std::move(qkv.query), attention.qk_dim, attention.rotary_dim, tables);
  qkv.key = rotate(t, std::move(qkv.key), attention.qk_dim, attention.rotary_dim, tables);
  return qkv;
}

Tensor expand_latent(Tracer& t, const Tensor& x, const Norm& norm, const Linear& up, const char* name) {
  Tensor input = normalize(t, x, norm);
  input = column_input(t, input);
  return column_linear(t, input, up, name);
}

/// DeepSeek's attention: keys and values come from one narrow tensor, and all heads share the key's rotary part.
Qkv project_latent(Tracer& t, const Tensor& x, const Attention& attention, const SharedTables& tables) {
  const LatentProjections& latent = *attention.latent;
  const Count heads = t.layout.share(attention.heads);
  const Count rotary_dim = attention.rotary_dim;

  Tensor query = latent.query_down ? linear(t, x, latent.query_down, "latent query") : x;
  query = expand_latent(t, query, latent.query_norm, latent.query_down ? latent.query_up : attention.query, "query");
  query = rotate(t, std::move(query), attention.qk_dim, rotary_dim, tables);

  const std::vector<Tensor> compressed =
      split_columns(t, linear(t, x, latent.kv_down, "latent key and value"), std::array{latent.kv_up.in, rotary_dim});
  Tensor shared_key = enter_tensor_region(t, compressed[1]);
  shared_key = rotate(t, std::move(shared_key), rotary_dim, rotary_dim, tables);
  const std::vector<Tensor> expanded =
      split_columns(t, expand_latent(t, compressed[0], latent.kv_norm, latent.kv_up, "key and value"),
                    std::array{heads * (attention.qk_dim - rotary_dim), heads * attention.value_dim});
  Tensor value = expanded[1];
  value.strided = t.code.transformer_engine;
  return {query, concatenate(t, expanded[0], shared_key, query.shape(), "key"), contiguous(t, value)};
}

}  // namespace

Tensor self_attention(Tracer& t, const Tensor& x, const Attention& attention, const SharedTables& tables) {
  const ModuleCall call(t, attention.module);
  const Qkv qkv = attention.latent ? project_latent(t, x, attention, tables) : project_heads(t, x, attention, tables);
  const Tensor output = attend(t, qkv, attention, tables.mask);
  return row_linear(t, output, attention.output, "attention projection");
}

}  // namespace rankcast::graph
