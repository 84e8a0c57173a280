// Attention's modules, from a family's list of parts.
#include <fmt/core.h>

#include "model/families/dimensions.hpp"
#include "model/families/part_builder.hpp"

namespace rankcast {
namespace {

void add_latent_projections(const PartBuilder& b, Attention& attention, std::string_view direct_query) {
  LatentProjections& latent = attention.latent.emplace();
  const ModuleId parent = attention.module;
  const Count queries = attention.heads * attention.qk_dim;
  if (const Count rank = b.config.size_or("q_lora_rank", 0); rank > 0) {
    latent.query_down = b.linear(parent, "q_a_proj", b.hidden, rank, b.family.biases.qkv);
    latent.query_norm = b.norm(parent, "q_a_layernorm", rank);
    latent.query_up = b.linear(parent, "q_b_proj", rank, queries);
  } else {
    attention.query = b.linear(parent, direct_query, b.hidden, queries);
  }
  const Count rank = b.config.size("kv_lora_rank"), shared = b.config.size("qk_rope_head_dim");
  latent.kv_down = b.linear(parent, "kv_a_proj_with_mqa", b.hidden, rank + shared, b.family.biases.qkv);
  latent.kv_norm = b.norm(parent, "kv_a_layernorm", rank);
  latent.kv_up =
      b.linear(parent, "kv_b_proj", rank, attention.heads * (attention.qk_dim - shared + attention.value_dim));
}

Indexer sized_indexer(const PartBuilder& b, ModuleId parent, std::string_view name) {
  return {.module = b.module(parent, name, "*Indexer"),
          .heads = b.config.size("index_n_heads", kMaxHeads),
          .head_dim = b.config.size("index_head_dim")};
}

Indexer token_indexer(const PartBuilder& b, ModuleId parent, std::string_view name) {
  Indexer indexer = sized_indexer(b, parent, name);
  indexer.query = b.linear(indexer.module, "wq_b", b.config.size("q_lora_rank"), indexer.heads * indexer.head_dim);
  indexer.key = b.linear(indexer.module, "wk", b.hidden, indexer.head_dim);
  indexer.key_norm = b.layer_norm(indexer.module, "k_norm", indexer.head_dim);
  indexer.head_weights = b.linear(indexer.module, "weights_proj", b.hidden, indexer.heads);
  return indexer;
}

/// modeling_qwen4_exp.py, Qwen4ExpTextQSAIndexer.
Indexer indexer_of_means(const PartBuilder& b, ModuleId parent, std::string_view name) {
  Indexer indexer = sized_indexer(b, parent, name);
  indexer.compressor.rate = b.config.size("indexer_compress_ratio");
  const Count heads = indexer.heads + b.config.size("indexer_kv_heads", kMaxHeads);
  indexer.query = b.linear(indexer.module, "index_qk_proj", b.hidden, heads * indexer.head_dim);
  indexer.query_norm = b.norm(indexer.module, "q_layernorm", indexer.head_dim);
  indexer.key_norm = b.norm(indexer.module, "k_layernorm", indexer.head_dim);
  return indexer;
}

/// modeling_minimax_m3_vl.py, MiniMaxM3VLIndexer.
Indexer indexer_of_blocks(const PartBuilder& b, ModuleId parent, std::string_view name) {
  Indexer indexer = sized_indexer(b, parent, name);
  indexer.block = b.config.size("index_block_size");
  indexer.query = b.linear(indexer.module, "q_proj", b.hidden, indexer.heads * indexer.head_dim);
  indexer.key = b.linear(indexer.module, "k_proj", b.hidden, indexer.head_dim);
  indexer.query_norm = b.norm(indexer.module, "q_norm", indexer.head_dim);
  indexer.key_norm = b.norm(indexer.module, "k_norm", indexer.head_dim);
  return indexer;
}

/// Cohere norms each head by itself, and gives each its own scales.
Norm norm_with_scales_by_head(const PartBuilder& b, ModuleId parent, std::string_view name, Count heads, Count width) {
  Norm norm{.module = b.module(parent, name, b.family.classes.layer_norm), .kind = b.family.norm, .width = width};
  norm.weight = b.parameter(norm.module, "weight", {heads, width}, ParameterRole::norm_scale);
  return norm;
}

void add_part(const PartBuilder& b, Attention& attention, AttentionPart part, std::string_view name) {
  using enum AttentionPart;
  const ModuleId parent = attention.module;
  const Count queries = attention.heads * attention.qk_dim, keys = attention.kv_heads * attention.qk_dim;
  const auto projection = [&](Count out) { return b.linear(parent, name, b.hidden, out, b.family.biases.qkv); };
  switch (part) {
    case sinks:
      attention.sinks = b.parameter(parent, name, {attention.heads}, ParameterRole::matrix);
      break;
    case query:
    case gated_query:
      attention.gated = part == gated_query;
      attention.query = projection(attention.gated ? 2 * queries : queries);
      break;
    case key:
      attention.key = projection(keys);
      break;
    case value:
      attention.value = projection(attention.kv_heads * attention.value_dim);
      break;
    case qkv:
      attention.qkv = projection(queries + 2 * keys);
      break;
    case latent:
      add_latent_projections(b, attention, name);
      break;
    case output:
      attention.output =
          b.linear(parent, name, attention.heads * attention.value_dim, b.hidden, b.family.biases.output);
      break;
    case output_gate:
    case head_gate:
      attention.gate =
          b.linear(parent, name, b.hidden, attention.heads * (part == head_gate ? 1 : attention.value_dim));
      break;
    case head_norm_q:
    case full_norm_q:
      attention.query_norm = b.norm(parent, name, part == full_norm_q ? queries : attention.qk_dim);
      break;
    case head_norm_k:
    case full_norm_k:
      attention.key_norm = b.norm(parent, name, part == full_norm_k ? keys : attention.qk_dim);
      break;
    case each_head_norm_q:
      attention.query_norm = norm_with_scales_by_head(b, parent, name, attention.heads, attention.qk_dim);
      break;
    case each_head_norm_k:
      attention.key_norm = norm_with_scales_by_head(b, parent, name, attention.kv_heads, attention.qk_dim);
      break;
    case plain_norm_qk:
      if (attention.rotary_dim > 0)
        attention.query_norm = attention.key_norm = b.plain_norm(parent, name, attention.qk_dim);
      break;
    case plain_norm_v:
      attention.value_norm = b.plain_norm(parent, name, attention.value_dim);
      break;
    case indexer:
      attention.indexer = token_indexer(b, parent, name);
      break;
    case pooled_indexer:
      attention.indexer = indexer_of_means(b, parent, name);
      break;
    case block_indexer:
      attention.indexer = indexer_of_blocks(b, parent, name);
      attention.selected = attention.indexer.block * b.config.size("index_topk_blocks");
      break;
  }
}

/// One that `overlaps` pools each run of tokens together with the run before it.
Compressor compressor_in(const PartBuilder& b, ModuleId module, Count head_dim, bool overlaps) {
  const Count width = overlaps ? 2 * head_dim : head_dim;
  Compressor compressor{.module = module, .rate = b.config.size(overlaps ? "compress_rate_csa" : "compress_rate_hca")};
  compressor.position_bias = b.parameter(module, "position_bias", {compressor.rate, width}, ParameterRole::bias);
  compressor.values = b.linear(module, "kv_proj", b.hidden, width);
  compressor.gate = b.linear(module, "gate_proj", b.hidden, width);
  compressor.norm = b.norm(module, "kv_norm", head_dim);
  return compressor;
}

/// modeling_deepseek_v4.py, DeepseekV4Attention.
CompressedAttention compressed_attention(const PartBuilder& b, const Attention& sized, const std::string& type) {
  CompressedAttention attention{.core = sized};
  Attention& core = attention.core;
  const ModuleId parent = core.module;
  const Count rank = b.config.size("q_lora_rank"), queries = core.heads * core.qk_dim;
  const Count groups = b.config.size("o_groups", core.heads), narrow = groups * b.config.size("o_lora_rank");
  if (queries % groups != 0)
    b.config.refuse("o_groups", fmt::format("does not divide the heads' {} values", queries), "Give a divisor of that");
  core.kv_heads = 1;
  core.selected = 0;
  core.window = b.config.size("sliding_window");
  core.sinks = b.parameter(parent, "sinks", {core.heads}, ParameterRole::matrix);
  attention.query_down = b.linear(parent, "q_a_proj", b.hidden, rank);
  attention.latent_norm = b.norm(parent, "q_a_norm", rank);
  core.query = b.linear(parent, "q_b_proj", rank, queries);
  core.query_norm = b.plain_norm(parent, "q_b_norm", core.qk_dim);
  core.key = b.linear(parent, "kv_proj", b.hidden, core.qk_dim);
  core.key_norm = b.norm(parent, "kv_norm", core.qk_dim);
  attention.grouped_output = b.linear(parent, "o_a_proj", queries / groups, narrow);
  core.output = b.linear(parent, "o_b_proj", narrow, b.hidden);
  if (type == "sliding_attention") return attention;

  const bool sparse = type == "compressed_sparse_attention";
  attention.compressor = compressor_in(b, b.module(parent, "compressor", "*Compressor"), core.qk_dim, sparse);
  if (!sparse) return attention;
  core.selected = b.config.size("index_topk");
  Indexer& indexer = core.indexer = sized_indexer(b, attention.compressor.module, "indexer");
  indexer.compressor = compressor_in(b, indexer.module, indexer.head_dim, true);
  indexer.query = b.linear(indexer.module, "q_b_proj", rank, indexer.heads * indexer.head_dim);
  indexer.head_weights = b.linear(indexer.module, "scorer.weights_proj", b.hidden, indexer.heads);
  return attention;
}

}  // namespace

Layer build_attention(const PartBuilder& b, ModuleId block, std::string_view name, Count layer) {
  Attention attention = attention_of_layer(b.family, b.config, layer);
  attention.softmax_in_fp32 = b.family.softmax_in_fp32;
  attention.module = b.module(block, name, b.family.classes.attention);
  if (b.config.knows("compress_rate_csa")) return compressed_attention(b, attention, layer_type(b.config, layer));
  for (const auto& entry : b.family.attention) {
    if (b.config.holds(entry.present)) add_part(b, attention, entry.part, entry.name);
  }
  return attention;
}

}  // namespace rankcast
