#include <utility>

#include "lowering/graph/attention_core.hpp"
#include "lowering/graph/eager.hpp"
#include "lowering/graph/views.hpp"

namespace rankcast::graph {
namespace {

/// torch.bmm: a[m, k] times b, which is [n, k] or [k, n] as `form.layout` says.
Tensor batched_matmul(Tracer& t, const Tensor& a, const Tensor& b, const kernel::Matmul& form, const char* name) {
  Tensor y = t.compute(form, name, {a.dtype, form.m * form.batch, form.n}, {a, b, {}});
  return t.tape.record(std::move(y), {a.slot, b.slot}, [&t, a, b, form](Step& step) {
    const Tensor& dy = step.dy[0];
    const bool transposed = form.layout == kernel::Transpose::a_bt;
    const auto matmul = [&form](Extent m, Count n, Extent k, kernel::Transpose layout) {
      return kernel::Matmul{.m = m, .n = n, .k = k, .layout = layout, .batch = form.batch};
    };
    if (step.wants(1)) {
      const auto [m, n] = transposed ? std::pair(form.n, form.k.scale) : std::pair(form.k.scale, form.n);
      step.dx[1] = t.compute(matmul(m, n, form.m, kernel::Transpose::at_b), "input gradient", b.shape(),
                             {transposed ? dy : a, transposed ? a : dy, {}});
    }
    if (step.wants(0)) {
      const auto layout = transposed ? kernel::Transpose::a_b : kernel::Transpose::a_bt;
      step.dx[0] = t.compute(matmul(form.m, form.k.scale, form.n, layout), "input gradient", a.shape(), {dy, b, {}});
    }
  });
}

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
  Tensor kept = narrow(t, probabilities, scores.shape());
  kept.strided = true;
  return contiguous(t, kept);
}

Tensor eager_softmax(Tracer& t, Tensor scores, const Attention& attention, const Tensor& mask) {
  scores = scale(t, scores);
  if (attention.softcap) scores = softcap(t, scores);
  scores = add(t, scores, mask, "masked scores");
  if (attention.sinks != kNone) return softmax_with_sinks(t, scores, t.weight(attention.sinks));
  Tensor probabilities = attention.softmax_in_fp32 ? cast(t, scores, DType::fp32) : scores;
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
  const Count planes = sizes.batch * sizes.heads;
  const Tensor key = batched_heads(t, qkv.key, sizes.qk_dim, sizes.heads);
  const Tensor value = batched_heads(t, qkv.value, sizes.value_dim, sizes.heads);
  const Tensor query = batched_heads(t, qkv.query, sizes.qk_dim, sizes.heads);
  Tensor weights = batched_matmul(
      t, query, key, {.m = sizes.length, .n = sizes.length, .k = sizes.qk_dim, .batch = planes}, "attention scores");
  if (sizes.implementation == AttentionKind::fused_softmax || t.code.compiled) {
    weights = fused_softmax(t, weights);
  } else {
    weights = eager_softmax(t, std::move(weights), attention, mask);
  }
  weights = dropout(t, weights, attention.dropout);
  const kernel::Matmul mix{
      .m = sizes.length, .n = sizes.value_dim, .k = sizes.length, .layout = kernel::Transpose::a_b, .batch = planes};
  const Tensor output = batched_matmul(t, weights, value, mix, "attention output");
  return permute(t, output, "attention output").reshaped(sizes.heads * sizes.value_dim);
}

}  // namespace rankcast::graph
