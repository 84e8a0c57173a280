// Attention with its scores as a tensor: transformers' eager_attention_forward, and Megatron's
// transformer/dot_product_attention.py.
#include <utility>

#include "lowering/graph/attention_core.hpp"
#include "lowering/graph/eager.hpp"
#include "lowering/graph/views.hpp"

namespace rankcast::graph {
namespace {

/// Megatron's kernel scales and masks as well. It reads only the causal half, and its gradient is taken in place.
Tensor fused_softmax(Tracer& t, const Tensor& scores) {
  const Count half = ceil_div(scores.elements.scale, 2);
  const Tensor y = t.opaque(Pattern::softmax, "attention probabilities", scores.shape(), {scores.slice(0, half)});
  return t.tape.record(y, {scores.slot}, [&t, y, half](Step& step) {
    const Tensor& gradient = step.dx[0] = t.writable(step.take());
    t.builder.launch(kernel::Opaque{Pattern::softmax}, {gradient.slice(0, half), y.slice(0, half), out(gradient)});
  });
}

/// gpt-oss appends a learned logit to each row, and drops its probability.
Tensor softmax_with_sinks(Tracer& t, const Tensor& scores, const Tensor& sinks) {
  Tensor logits = concatenate(t, scores, sinks, scores.shape().wide(scores.width + 1), "scores and sinks");
  const Tensor largest = reduce_to(t, logits, logits.shape().wide(1));
  logits = add(t, logits, largest);
  const Tensor probabilities = softmax(t, logits, "attention probabilities");
  return cast(t, narrow(t, probabilities, scores.shape()), t.types.compute);  // a view, which cuBLAS reads as it lies
}

Tensor eager_softmax(Tracer& t, Tensor scores, const Attention& attention, const Tensor& mask) {
  scores = scale(t, scores);
  if (attention.softcap) scores = softcap(t, scores);
  if (mask) scores = add(t, scores, mask, "masked scores");
  if (attention.sinks != kNone)
    return softmax_with_sinks(t, attention.softmax_in_fp32 ? cast(t, scores, DType::fp32) : scores,
                              t.weight(attention.sinks));
  Tensor probabilities = attention.softmax_in_fp32 ? cast(t, scores, DType::fp32) : autocast_to_fp32(t, scores);
  probabilities = softmax(t, probabilities, "attention probabilities");
  return cast(t, probabilities, t.types.compute);
}

Tensor batched_heads(Tracer& t, const Tensor& x, Count head_dim, Count heads) {
  if (x.width < heads * head_dim) return repeat_heads(t, x, head_dim, heads * head_dim / x.width);
  return t.layout.batch > 1 && t.code.batch_first ? permute(t, x, "heads") : x;
}

}  // namespace

Tensor attend_through_scores(Tracer& t, const Qkv& qkv, const kernel::Attend& sizes, const Attention& attention,
                             const Tensor& mask) {
  const Count planes = sizes.batch * sizes.heads, keys = qkv.key.rows().scale / sizes.batch;
  const Tensor key = batched_heads(t, qkv.key, sizes.qk_dim, sizes.heads);
  const Tensor value = batched_heads(t, qkv.value, sizes.value_dim, sizes.heads);
  const Tensor query = batched_heads(t, qkv.query, sizes.qk_dim, sizes.heads);
  Tensor weights = batched_matmul(t, query, key, {.m = sizes.length, .n = keys, .k = sizes.qk_dim, .batch = planes},
                                  "attention scores");
  if (sizes.implementation == AttentionKind::fused_softmax || t.code.compiled) {
    weights = fused_softmax(t, weights);
  } else {
    weights = eager_softmax(t, std::move(weights), attention, mask);
  }
  weights = dropout(t, weights, attention.dropout);
  const kernel::Matmul mix{
      .m = sizes.length, .n = sizes.value_dim, .k = keys, .layout = kernel::Transpose::a_b, .batch = planes};
  const Tensor output = batched_matmul(t, weights, value, mix, "attention output");
  return permute(t, output, "attention output").reshaped(sizes.heads * sizes.value_dim);
}

}  // namespace rankcast::graph
