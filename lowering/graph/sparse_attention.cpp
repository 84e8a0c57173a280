// Sparse and compressed attention, as transformers' modeling_deepseek_v32.py, modeling_deepseek_v4.py,
// modeling_qwen4_exp.py and modeling_minimax_m3_vl.py run them. transformers computes every score and masks most; the
// fused kernels read only the selected keys.
#include <algorithm>
#include <utility>

#include "lowering/graph/attention_core.hpp"
#include "lowering/graph/eager.hpp"
#include "lowering/graph/layers.hpp"
#include "lowering/graph/linear.hpp"
#include "lowering/graph/views.hpp"

namespace rankcast::graph {
namespace {

/// compress_kv: a softmax over each run of tokens weighs their values.
Tensor compress(Tracer& t, const Tensor& x, const Compressor& compressor) {
  const ModuleCall call(t, compressor.module);
  const Tensor values = linear(t, x, compressor.values, "values to compress");
  Tensor weights = cast(t, linear(t, x, compressor.gate, "compression gate"), DType::fp32);
  weights = add_rows_of(t, weights, t.weight(compressor.position_bias), "compression gate");
  weights = softmax(t, weights, "compression weights");
  const Count rows = t.layout.batch * ceil_div(t.layout.length, compressor.rate);
  const Tensor pooled = reduce_to(t, multiply(t, values, weights), {DType::fp32, rows, compressor.norm.width});
  return cast(t, normalize(t, pooled, compressor.norm), values.dtype);
}

/// Every context-parallel rank reads the whole compressed past.
Tensor gather_over_context(Tracer& t, const Tensor& own) {
  if (t.scenario.cp == 1) return own;
  const Tensor whole = t.empty("gathered keys", own.shape().tall(own.rows() * t.scenario.cp));
  t.builder.all_gather(t.group(GroupRole::context), own, whole);
  return t.tape.record(whole, {own.slot}, [&t, shape = own.shape()](Step& step) {
    step.dx[0] = t.empty("input gradient", shape);
    t.builder.reduce_scatter(t.group(GroupRole::context), step.dy[0], step.dx[0]);
  });
}

Tensor index_scores(Tracer& t, const Tensor& query, const Tensor& key, const Tensor& weights, const Indexer& indexer) {
  const Count keys = ceil_div(t.scenario.seq_len, indexer.compressor.rate), rows = query.rows().scale;
  const bool sums_heads = indexer.block == 1;
  const Shape chosen_from{DType::fp32, sums_heads ? rows : rows * indexer.heads, ceil_div(keys, indexer.block)};
  const auto reduced = [&](const Kernel& kernel, const Tensor& a, const Tensor& b) {
    return t.compute(kernel, "index scores", chosen_from, {a, b, weights});
  };
  if (skips_masked_keys(t)) {
    const double causal_flops =
        static_cast<double>(rows) * static_cast<double>(keys) * static_cast<double>(indexer.heads * indexer.head_dim);
    return reduced(kernel::Opaque{Pattern::pointwise, causal_flops}, query, key);
  }
  const Shape by_head{DType::fp32, rows, keys * indexer.heads};
  // torch.matmul broadcasts the keys over the tokens, which is a view for one sequence and a copy for several.
  const auto broadcast = [&] {
    const bool copies = sums_heads && t.layout.batch > 1;
    return copies ? t.pointwise("index keys for each token", by_head.wide(keys * indexer.head_dim), {key}) : key;
  };
  Tensor scores = t.compute(kernel::Matmul{rows * indexer.heads, keys, indexer.head_dim}, "index scores", by_head,
                            {cast(t, query, DType::fp32), broadcast(), {}});
  // Only DeepSeek's scale them before the ReLU.
  scores = t.pointwise("index scores", by_head, {weights ? t.pointwise("index scores", by_head, {scores}) : scores});
  return reduced(kernel::Opaque{Pattern::reduction}, scores, {});
}

Tensor index_keys(Tracer& t, const Tensor& x, const Tensor& query, const Indexer& indexer) {
  if (indexer.compressor) return compress(t, x, indexer.compressor);
  const Shape means{query.dtype, ceil_div(query.rows().scale, indexer.compressor.rate), indexer.head_dim};
  return normalize(t, indexer.key ? linear(t, x, indexer.key, "index key") : reduce_to(t, query, means),
                   indexer.key_norm);
}

}  // namespace

void select_keys(Tracer& t, const Tensor& x, const Tensor& latent_query, const Attention& attention) {
  const Indexer& indexer = attention.indexer;
  const ModuleCall call(t, indexer.module);
  // Indices carry no gradient. Parameters that a policy counts as trained get one of zeros, in their turn.
  std::vector<SlotId> parameters;
  {
    const ScopedValue recording(t.tape.recording, false);
    const ScopedValue collecting(t.tape.skipped_parameters, &parameters);
    Tensor query = normalize(t, linear(t, latent_query, indexer.query, "index query"), indexer.query_norm);
    query = permute(t, query, "rotated");
    const Tensor key = index_keys(t, x, query, indexer);
    const Tensor weights = indexer.head_weights ? linear(t, x, indexer.head_weights, "head weights") : Tensor();
    const Tensor scores = index_scores(t, query, key, weights, indexer);
    const Count chosen = std::min(scores.width, ceil_div(attention.selected, indexer.block));
    t.opaque(Pattern::sort, "selected keys", {DType::int64, scores.rows(), chosen}, {scores});
  }
  if (parameters.empty()) return;
  t.tape.record(std::span<Tensor>(), parameters, [&t](Step& step) {
    for (std::size_t index = 0; index < step.inputs.size(); ++index) {
      const LocalParameter& parameter = t.held.parameters[step.inputs[index]];
      step.dx[index] = t.zeros("gradient", {parameter.dtype, parameter.elements});
    }
  });
}

Tensor compressed_attention(Tracer& t, const Tensor& x, const CompressedAttention& attention,
                            const SharedTables& tables) {
  const Attention& core = attention.core;
  const ModuleCall call(t, core.module);
  const Tensor latent = normalize(t, linear(t, x, attention.query_down, "latent query"), attention.latent_norm);
  Tensor query = normalize(t, linear(t, latent, core.query, "query"), core.query_norm);
  query = rotate(t, std::move(query), core.qk_dim, core.rotary_dim, tables);
  Tensor keys = normalize(t, linear(t, x, core.key, "key and value"), core.key_norm);
  keys = rotate(t, std::move(keys), core.qk_dim, core.rotary_dim, tables);
  Count visible = core.window;
  if (attention.compressor) {
    const ModuleCall compressing(t, attention.compressor.module);
    const Tensor past = gather_over_context(t, compress(t, x, attention.compressor));
    if (core.indexer) select_keys(t, x, latent, core);
    const Count earlier = past.rows().scale / t.layout.batch / 2;  // in the mean
    visible += core.indexer ? std::min(core.selected, earlier) : earlier;
    keys = concatenate(t, keys, past, keys.shape().tall(keys.rows().scale + past.rows().scale), "key and value");
  }
  query = cast(t, query, t.types.compute);
  keys = cast(t, keys, t.types.compute);
  const Qkv qkv{query, keys, keys};
  kernel::Attend sizes = attention_sizes(t, qkv, core, t.layout.batch);
  sizes.window = visible < sizes.length ? visible : 0;
  Tensor y = attend_on_rank(t, qkv, sizes, core, tables.mask);
  y = cast(t, rotate(t, y, core.value_dim, core.rotary_dim, tables), t.types.compute);

  const Linear& grouped = attention.grouped_output;
  {
    const ModuleCall projecting(t, grouped.module);
    const Count groups = y.width / grouped.in;
    y = matmul(t, y.reshaped(grouped.in), matmul_weight(t, grouped.weight), {},
               {grouped.out / groups, "grouped output"});
  }
  return linear(t, y.reshaped(grouped.out), core.output, "attention projection");
}

}  // namespace rankcast::graph
