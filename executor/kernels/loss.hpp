// Cross-entropy, in three steps so that the vocabulary can be split among ranks.
#pragma once

#include <cmath>

#include "executor/kernels/reductions.hpp"

namespace rankcast::kernels {

template <class Device>
void run(Device& device, const kernel::LogitStatistics& op, const Arguments& args) {
  const kernel::VocabularySlice vocabulary = op.vocabulary;
  const Count tokens = args.rows(0, vocabulary.width);
  const Floats logits = args.floats(0, tokens * vocabulary.width), partial = args.floats(2, 3 * tokens);
  const std::int32_t* labels = args.integers(1, tokens);
  device.rows(tokens, vocabulary.valid, [=] RANKCAST_DEVICE(auto team, Count token) {
    const Floats row = logits + token * vocabulary.width;
    const float top = team.maximum(vocabulary.valid, [&](auto lanes) { return lanes.load(row); });
    const float sum = team.sum(vocabulary.valid, [&](auto lanes) { return exponential(lanes.load(row) - top); });
    if (!team.leads()) return;
    const Count label = labels[token] - vocabulary.first_token;
    partial.set(3 * token, top);
    partial.set(3 * token + 1, sum);
    partial.set(3 * token + 2, label >= 0 && label < vocabulary.valid ? row.get(label) : 0);
  });
}

template <class Device>
void run(Device& device, const kernel::CrossEntropy& op, const Arguments& args) {
  const Count tokens = args.elements(1), parts = args.rows(0, 3 * tokens);
  const Floats partial = args.floats(0, parts * 3 * tokens), log_sum_exp = args.floats(2, tokens);
  const std::int32_t* labels = args.integers(1, tokens);
  const Floats losses{scratch_arrays<float>(device, tokens)[0]};
  device.scalars(tokens, [=] RANKCAST_DEVICE(Count token) {
    float top = kLowest, sum = 0, label_logit = 0;
    for (Count part = 0; part < parts; ++part) top = larger(top, partial.get(3 * (part * tokens + token)));
    for (Count part = 0; part < parts; ++part) {
      const Floats entry = partial + 3 * (part * tokens + token);
      sum += entry.get(1) * expf(entry.get(0) - top);
      label_logit += entry.get(2);
    }
    const float total = top + logf(sum);
    log_sum_exp.set(token, total);
    losses.set(token, labels[token] < 0 ? 0 : total - label_logit);
  });
  add_total(device, losses, tokens, op.scale, args.floats(3, 1));
}

template <class Device>
void run(Device& device, const kernel::CrossEntropyGradient& op, const Arguments& args) {
  const kernel::VocabularySlice vocabulary = op.vocabulary;
  const Count tokens = args.rows(0, vocabulary.width);
  const Floats logits = args.floats(0, tokens * vocabulary.width), log_sum_exp = args.floats(2, tokens);
  const Floats d_logits = args.floats(3, tokens * vocabulary.width);
  const std::int32_t* labels = args.integers(1, tokens);
  device.packs(tokens, vocabulary.width, [=] RANKCAST_DEVICE(Count token, auto lanes) {
    const Count label = labels[token] - vocabulary.first_token, live = labels[token] < 0 ? 0 : vocabulary.valid;
    const auto softmax = exponential(lanes.load(logits + token * vocabulary.width) - log_sum_exp.get(token));
    const auto gradient = (softmax - lanes.within(label, label + 1, 1, 0)) * op.scale;
    lanes.store(d_logits + token * vocabulary.width, lanes.before(live, gradient, 0));
  });
}

}  // namespace rankcast::kernels
