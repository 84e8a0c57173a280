// Which experts a token goes to, and which row it takes there.
#pragma once

#include <cmath>

#include "executor/kernels/arguments.hpp"

namespace rankcast::kernels {

template <class Device>
void route_forward(Device& device, const kernel::Route& op, const Arguments& args) {
  const Count experts = op.experts, top_k = op.top_k, tokens = args.rows(0, experts);
  const Floats logits = args.floats(0, tokens * experts), probabilities = args.floats(1, tokens * experts);
  std::int32_t* chosen = args.integers(2, tokens * top_k);
  const Floats weights = args.floats(3, tokens * top_k);
  device.rows(tokens, experts, [=] RANKCAST_DEVICE(auto team, Count token) {
    const Floats row = logits + token * experts;
    const float top = team.maximum(experts, [&](auto lanes) { return lanes.load(row); });
    const auto weight = [&](auto lanes) { return exponential(lanes.load(row) - top); };
    const float sum = team.sum(experts, weight);
    team.each(experts, [&](auto lanes) { lanes.store(probabilities + token * experts, weight(lanes) / sum); });
  });
  device.scalars(tokens, [=] RANKCAST_DEVICE(Count token) {
    const Floats row = probabilities + token * experts;
    std::int32_t* choices = chosen + token * top_k;
    float sum = 0, previous = 2;
    for (Count k = 0; k < top_k; ++k) {
      float best = -1;
      choices[k] = static_cast<std::int32_t>(k);  // stands if the logits are not numbers
      for (std::int32_t expert = 0; expert < experts; ++expert) {
        const float value = row.get(expert);
        const bool free = value < previous || (value == previous && expert > choices[k - 1]);
        if (!free || value <= best) continue;
        best = value;
        choices[k] = expert;
      }
      previous = row.get(choices[k]);
      sum += previous;
    }
    for (Count k = 0; k < top_k; ++k) weights.set(token * top_k + k, row.get(choices[k]) / (op.normalize ? sum : 1));
  });
}

template <class Device>
void route_backward(Device& device, const kernel::Route& op, const Arguments& args) {
  const Count experts = op.experts, top_k = op.top_k, tokens = args.rows(1, experts);
  const Floats d_weights = args.floats(0, tokens * top_k), probabilities = args.floats(1, tokens * experts);
  const std::int32_t* chosen = args.integers(2, tokens * top_k);
  const Floats d_logits = args.floats(3, tokens * experts);
  device.packs(tokens, experts, [=] RANKCAST_DEVICE(Count token, auto lanes) {
    // Normalised weights are a softmax over the chosen experts alone, so the others get no gradient.
    const Floats row = probabilities + token * experts;
    auto incoming = lanes.all(0), is_chosen = lanes.all(0);
    float sum = 0, mean = 0;
    for (Count choice = token * top_k; choice < (token + 1) * top_k; ++choice) {
      const Count expert = chosen[choice];
      incoming = lanes.within(expert, expert + 1, d_weights.get(choice), incoming);
      is_chosen = lanes.within(expert, expert + 1, 1, is_chosen);
      sum += row.get(expert);
      mean += row.get(expert) * d_weights.get(choice);
    }
    const auto gradient = op.normalize ? (incoming - mean / sum) * is_chosen / sum : incoming - mean;
    lanes.store(d_logits + token * experts, lanes.load(row) * gradient);
  });
}

template <class Device>
void run(Device& device, const kernel::Route& op, const Arguments& args) {
  args.require(op.top_k > 0 && op.top_k <= op.experts, "top_k must be between 1 and the number of experts");
  op.direction == Direction::forward ? route_forward(device, op, args) : route_backward(device, op, args);
}

/// A counting sort: each chunk of choices counts its experts, the counts become offsets, each chunk hands out its rows.
template <class Device>
void run(Device& device, const kernel::AssignSlots& op, const Arguments& args) {
  constexpr Count kChunk = 256;
  const Count experts = op.experts, top_k = op.top_k, tokens = args.rows(0, top_k), choices = tokens * top_k;
  const Count chunks = ceil_div(choices, kChunk), capacity = op.capacity.scale, first = op.first_expert;
  const bool padded = capacity > 0 && !op.packed, counts_kept = capacity > 0 && op.packed;
  const std::int32_t* chosen = args.integers(0, choices);
  std::int32_t *slots = args.integers(1, choices), *counts = args.integers(2, experts);
  const auto scratch = scratch_arrays<std::int32_t>(device, chunks * experts, experts);
  std::int32_t *offsets = scratch[0], *starts = scratch[1];
  device.scalars(chunks, [=] RANKCAST_DEVICE(Count chunk) {
    std::int32_t* seen = offsets + chunk * experts;
    for (Count expert = 0; expert < experts; ++expert) seen[expert] = 0;
    for (Count turn = chunk * kChunk; turn < smaller(choices, (chunk + 1) * kChunk); ++turn) {
      const Count choice = turn % tokens * top_k + turn / tokens;
      const Count expert = chosen[choice] - first;
      slots[choice] = expert >= 0 && expert < experts ? seen[expert]++ : -1;
    }
  });
  device.scalars(experts, [=] RANKCAST_DEVICE(Count expert) {
    std::int32_t total = 0;
    for (Count chunk = 0; chunk < chunks; ++chunk) {
      const std::int32_t seen = offsets[chunk * experts + expert];
      offsets[chunk * experts + expert] = total;
      total += seen;
    }
    counts[expert] = counts_kept ? static_cast<std::int32_t>(smaller<Count>(total, capacity)) : total;
  });
  device.scalars(experts, [=] RANKCAST_DEVICE(Count expert) {
    Count start = padded ? expert * capacity : 0;
    for (Count earlier = 0; !padded && earlier < expert; ++earlier) start += counts[earlier];
    starts[expert] = static_cast<std::int32_t>(start);
  });
  device.scalars(choices, [=] RANKCAST_DEVICE(Count choice) {
    if (slots[choice] < 0) return;
    const Count turn = choice % top_k * tokens + choice / top_k, expert = chosen[choice] - first;
    const std::int32_t place = offsets[turn / kChunk * experts + expert] + slots[choice];
    slots[choice] = capacity > 0 && place >= capacity ? -1 : starts[expert] + place;
  });
}

template <class Device>
void run(Device& device, const kernel::LargestCount&, const Arguments& args) {
  const Count experts = args.elements(0);
  const std::int32_t* counts = args.integers(0, experts);
  std::int32_t* largest = args.integers(1, 1);
  device.scalars(1, [=] RANKCAST_DEVICE(Count) {
    std::int32_t most = 0;
    for (Count expert = 0; expert < experts; ++expert) most = larger(most, counts[expert]);
    *largest = most;
  });
}

}  // namespace rankcast::kernels
