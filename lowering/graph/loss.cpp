// The head and the loss: transformers' loss/loss_utils.py, Megatron's tensor_parallel/cross_entropy.py, and Liger's
// ops/cross_entropy.py and ops/fused_linear_cross_entropy.py.
#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "lowering/graph/chunked_logprob.hpp"
#include "lowering/graph/eager.hpp"
#include "lowering/graph/exchange.hpp"
#include "lowering/graph/layers.hpp"
#include "lowering/graph/linear.hpp"
#include "lowering/graph/views.hpp"

namespace rankcast::graph {
namespace {

/// The last token of a sequence has no label.
float share_of_one_label(const Scenario& scenario, Count sequences) {
  return static_cast<float>(1.0 / static_cast<double>(sequences * std::max<Count>(1, scenario.seq_len - 1)));
}

/// Every tensor-parallel rank computes the same loss.
kernel::CrossEntropy loss_kernel(const Tracer& t) {
  return {share_of_one_label(t.scenario, t.scenario.global_batch() * t.layout.tp)};
}

/// The policy averages over context-parallel ranks too, though their parts of a sequence add up.
kernel::CrossEntropyGradient gradient_kernel(const Tracer& t) {
  const Scenario& scenario = t.scenario;
  return {t.layout.vocabulary,
          share_of_one_label(scenario, scenario.micro_batch * scenario.grad_accum) * static_cast<float>(scenario.cp)};
}

/// Adds to the loss, and returns each row's log-sum-exp.
Tensor score_logits(Tracer& t, const Tensor& logits, const Tensor& labels) {
  const Shape column{DType::fp32, logits.rows(), 1};
  Tensor partial =
      t.compute(kernel::LogitStatistics{t.layout.vocabulary}, "logit statistics", column.wide(3), {logits, labels});
  if (t.layout.vocabulary_parallel) partial = gathered_rows(t, partial);
  Tensor log_sum_exp = t.empty("log-sum-exp", column);
  t.builder.launch(loss_kernel(t), {partial, labels, out(log_sum_exp), inout(t.builder.program().loss)});
  return log_sum_exp;
}

/// `gradient` gives the logits' gradient.
template <class Gradient>
void start_backward(Tracer& t, const Tensor& logits, Gradient gradient) {
  t.tape.record(std::span<Tensor>(), {&logits.slot, 1}, [&t, gradient = std::move(gradient)](Step& step) {
    const ScopedValue category(t.category, Category::logits);
    step.dx[0] = gradient();
  });
}

/// The logits are saved, and become their own gradient.
void fused_cross_entropy(Tracer& t, const Tensor& logits, const Tensor& labels) {
  start_backward(t, logits, [&t, logits, labels, log_sum_exp = score_logits(t, logits, labels)] {
    t.builder.launch(gradient_kernel(t), {logits, labels, log_sum_exp, out(logits)});
    return logits;
  });
}

/// transformers: log_softmax of an fp32 copy, then nll_loss.
void eager_cross_entropy(Tracer& t, const Tensor& logits, const Tensor& labels) {
  const Tensor wide = cast(t, logits, DType::fp32);
  Tensor logarithms = t.opaque(Pattern::softmax, "log-probabilities", wide.shape(), {wide});
  logarithms = t.tape.record(logarithms, {wide.slot}, [&t, logarithms](Step& step) {
    const ScopedValue category(t.category, Category::logits);
    step.dx[0] = t.opaque(Pattern::softmax, "logit gradient", logarithms.shape(), {step.dy[0], logarithms});
  });
  const Operand picked = logarithms.slice(0, labels.elements.scale);
  t.builder.launch(kernel::Opaque{Pattern::indexed}, {picked, labels, inout(t.builder.program().loss)});
  start_backward(t, logarithms, [&t, labels, shape = wide.shape()] {
    Tensor gradient = t.zeros("log-probability gradient", shape);
    t.update(gradient.part(0, shape.wide(1)), {labels}, Pattern::indexed);
    return gradient;
  });
}

/// Megatron: one fp32 copy turns into the softmax and then into the gradient, with three sums over the ranks between.
void vocabulary_parallel_cross_entropy(Tracer& t, const Tensor& logits, const Tensor& labels) {
  const Tensor wide = cast(t, logits, DType::fp32);
  const Shape column = wide.shape().wide(1);
  const auto over_ranks = [&t](Tensor values, bool maximum) {
    if (t.layout.vocabulary_parallel) t.builder.all_reduce(t.group(GroupRole::tensor), values, maximum);
    return values;
  };
  const Tensor largest = over_ranks(t.opaque(Pattern::reduction, "largest logit", column, {wide}), true);
  t.update(wide, {largest});
  const Tensor picked = over_ranks(t.opaque(Pattern::indexed, "label's logit", column, {labels}), false);
  t.update(wide);
  const Tensor sum = over_ranks(t.opaque(Pattern::reduction, "sum of exponentials", column, {wide}), false);
  t.update(wide, {sum});
  t.builder.launch(kernel::Opaque{Pattern::reduction}, {sum, picked, inout(t.builder.program().loss)});
  start_backward(t, wide, [&t, gradient = wide, labels, column] {
    t.update(gradient.part(0, column), {labels}, Pattern::indexed);
    t.update(gradient);
    return gradient;
  });
}

/// Liger takes as many tokens at a time as make the logits about as large as the hidden states.
Count tokens_in_logit_chunk(Count tokens, Count hidden, Count vocab_size) {
  return static_cast<Count>(std::bit_ceil(static_cast<std::uint64_t>(ceil_div(tokens, ceil_div(vocab_size, hidden)))));
}

/// A weight as matmuls read it inside an autograd function, which makes its gradient itself.
Tensor detached_matmul_weight(Tracer& t, ParameterId parameter) {
  const ScopedValue recording(t.tape.recording, false);
  return matmul_weight(t, parameter);
}

/// Liger: the head and the loss a chunk at a time, with both gradients made in the forward pass.
void fused_linear_cross_entropy(Tracer& t, const Tensor& hidden, const Tensor& labels) {
  const ModuleCall call(t, t.model.head.module);
  const Tensor x = t.layout.vocabulary_parallel ? enter_tensor_region(t, hidden) : hidden;
  const Tensor weight = t.weight(t.model.head.weight);
  const Tensor readable = detached_matmul_weight(t, t.model.head.weight);
  const Count tokens = x.rows().scale;
  const Count vocab_size = t.layout.vocabulary.width;
  const Tensor dx = t.tape.recording && x.tracked() ? t.zeros("hidden gradient", x.shape()) : Tensor();
  const Tensor dw = t.tape.recording && weight.tracked() ? t.zeros("head gradient", weight.shape()) : Tensor();

  const Count chunk = tokens_in_logit_chunk(tokens, x.width, vocab_size);
  Tensor logits;
  for (Count first = 0; first < tokens; first += chunk) {
    const Count rows = std::min(chunk, tokens - first);
    Tensor input = x.part(first * x.width, x.shape().tall(rows));
    if (input.dtype != readable.dtype) input = t.copy("16-bit copy", input, readable.dtype);
    const Tensor targets = labels.part(first, labels.shape().tall(rows));
    if (t.code.adds_head_gradient_in_place) logits = {};
    {
      // Autocast keeps no cast of a transposed weight.
      const Tensor again =
          weight.dtype != readable.dtype && first > 0 ? t.copy("16-bit copy", weight, readable.dtype) : readable;
      logits = t.compute(kernel::Matmul{rows, vocab_size, x.width}, "logits", {input.dtype, rows, vocab_size},
                         {input, again, {}});
    }
    const Tensor log_sum_exp = score_logits(t, logits, targets);
    if (!dx && !dw) continue;
    t.builder.launch(gradient_kernel(t), {logits, targets, log_sum_exp, out(logits)});
    if (dx) {
      t.builder.launch(kernel::Matmul{rows, x.width, vocab_size, kernel::Transpose::a_b},
                       {logits, readable, {}, out(dx.slice(first * x.width, rows * x.width))});
    }
    if (!dw) continue;
    if (t.code.adds_head_gradient_in_place && logits.dtype != DType::fp32) {
      t.builder.launch(kernel::Matmul{vocab_size, x.width, rows, kernel::Transpose::at_b, true},
                       {logits, input, {}, inout(dw)});
      continue;
    }
    Tensor part = t.compute(kernel::Matmul{vocab_size, x.width, rows, kernel::Transpose::at_b},
                            "head gradient of a chunk", weight.shape().as(logits.dtype), {logits, input, {}});
    if (part.dtype != DType::fp32) part = t.copy("head gradient of a chunk", part, DType::fp32);
    t.builder.add_into(dw, part);
  }
  t.tape.record(std::span<Tensor>(), std::array{x.slot, weight.slot}, [&t, dx, dw](Step& step) {
    step.dx = {dx, dw};
    for (const Tensor& gradient : step.dx) {
      if (gradient) t.update(gradient);
    }
  });
}

Tensor head_logits(Tracer& t, const Tensor& hidden) {
  if (!t.layout.vocabulary_parallel) return linear(t, hidden, t.model.head, "logits");
  const Tensor input = column_input(t, hidden);
  return column_linear(t, input, t.model.head, "logits");
}

Tensor capped_logits(Tracer& t, const Tensor& hidden) {
  const Tensor logits = head_logits(t, hidden);
  return t.model.logit_softcap && !t.code.compiled ? softcap(t, logits) : logits;
}

void cross_entropy(Tracer& t, const Tensor& logits, const Tensor& labels) {
  const LossKind kind = t.scenario.loss;
  if (kind == LossKind::fused_ce || t.code.compiled || t.code.native) {
    // Liger's kernel stands in for cross_entropy alone, inside transformers' function, which has already widened.
    const bool widens = t.code.liger || (t.code.native && kind == LossKind::hf);
    fused_cross_entropy(t, widens ? cast(t, logits, DType::fp32) : logits, labels);
  } else if (kind == LossKind::vocab_parallel || t.layout.vocabulary_parallel) {
    vocabulary_parallel_cross_entropy(t, logits, labels);
  } else {
    eager_cross_entropy(t, logits, labels);
  }
}

/// torchtune/modules/loss/ce_chunked_output_loss.py: all 16-bit logits exist together, and are widened by chunks.
void chunked_cross_entropy(Tracer& t, const Tensor& hidden, const Tensor& labels) {
  constexpr Count kChunks = 8;
  std::vector<Tensor> chunks = split_rows(t, hidden, kChunks);
  for (Tensor& chunk : chunks) chunk = capped_logits(t, chunk);
  Count first = 0;
  for (const Tensor& logits : chunks) {
    cross_entropy(t, logits, labels.part(first, labels.shape().tall(logits.rows())));
    first += logits.rows().scale;
  }
}

/// accelerate widens them. TRL's SFTTrainer then copies them twice, shifted, for the entropy and the accuracy.
void return_logits(Tracer& t, Tensor logits) {
  if (t.loop.widens_outputs && t.types.autocast && logits.dtype != DType::fp32)
    logits = t.copy("returned logits", logits, DType::fp32);
  if (!t.loop.holds_logits) return;
  const Tensor for_entropy = t.copy("shifted logits", logits, logits.dtype);
  t.update(for_entropy, {}, Pattern::softmax);
  t.copy("shifted logits", logits, logits.dtype);
}

/// TRL before it fused its head (trainer/utils.py, selective_log_softmax): the trainer holds the logits and a shifted
/// copy of them, and takes the logarithms sequence by sequence.
void selective_log_softmax(Tracer& t, const Tensor& hidden, const Tensor& labels) {
  const Tensor logits = t.returned.emplace_back(autocast_to_fp32(t, capped_logits(t, hidden)));
  const Tensor shifted = t.returned.emplace_back(permute(t, logits, "shifted logits"));
  const Shape column = shifted.shape().wide(1);
  const Tensor chosen = gather(t, shifted, labels, column, "labels' logits");
  std::vector<Tensor> rows = split_rows(t, shifted, t.layout.batch);
  for (Tensor& row : rows) {
    // Only in fp32 does it do without saving a log_softmax.
    const Tensor terms = t.opaque(Pattern::softmax, "log-probabilities", row.shape(), {row});
    row = t.tape.record(t.opaque(Pattern::reduction, "log-sum-exp", row.shape().wide(1), {terms}), {row.slot},
                        [&t, saved = row.dtype == DType::fp32 ? row : terms](Step& step) {
                          const Tensor probabilities = t.pointwise("probabilities", saved.shape(), {saved});
                          step.dx[0] = t.pointwise("logit gradient", saved.shape(), {step.dy[0], probabilities});
                        });
  }
  const Tensor picked = add(t, chosen, concatenate_rows(t, rows, "log-sum-exp"), "labels' log-probabilities");
  t.builder.launch(kernel::Opaque{Pattern::reduction}, {picked, labels, inout(t.builder.program().loss)});
  start_backward(t, picked, [&t, column] { return t.zeros("log-probability gradient", column); });
}

/// A reward model or a critic: one value for each token, and a loss of a few of them.
void score_loss(Tracer& t, const Tensor& hidden, const Tensor& labels) {
  const ModuleCall call(t, t.model.head.module);
  const Tensor own = t.score_weight();
  const Tensor input = cast(t, hidden, t.types.compute);
  const Tensor weight = own ? cast(t, own, t.types.compute) : matmul_weight(t, t.model.head.weight);
  const Tensor scores = matmul(t, input, weight, {}, {.out = 1, .name = "scores", .custom = t.code.custom_linear});
  t.builder.launch(kernel::Opaque{Pattern::reduction}, {scores, labels, inout(t.builder.program().loss)});
  start_backward(t, scores, [&t, shape = scores.shape()] { return t.zeros("score gradient", shape); });
}

}  // namespace

void add_loss(Tracer& t, const Tensor& hidden, const Tensor& labels) {
  const ScopedValue category(t.category, Category::logits);
  const LossKind kind = t.scenario.loss;
  if (t.score_weight() || t.model.head.out != t.model.vocab) {
    score_loss(t, hidden, labels);
  } else if (kind == LossKind::fused_linear_ce) {
    fused_linear_cross_entropy(t, hidden, labels);
  } else if (kind == LossKind::chunked_logprob) {
    chunked_log_probabilities(t, hidden, labels);
  } else if (kind == LossKind::chunked_ce) {
    chunked_cross_entropy(t, hidden, labels);
  } else if (kind == LossKind::hf && t.loop.holds_logits && t.scenario.objective != Objective::lm &&
             !t.layout.vocabulary_parallel) {
    selective_log_softmax(t, hidden, labels);
  } else {
    Tensor logits = capped_logits(t, hidden);
    cross_entropy(t, logits, labels);
    return_logits(t, std::move(logits));
  }
}

}  // namespace rankcast::graph
