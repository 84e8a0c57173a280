#include <algorithm>
#include <numeric>

#include "executor/self_check/reference.hpp"

namespace rankcast::checks {
namespace {

void plain_route_forward(const kernel::Route& op, Operands& t, Count token) {
  Values left = softmax(row_of(t[0], token, op.experts));
  std::ranges::copy(left, &t[1][token * op.experts]);
  const std::span weights(&t[3][token * op.top_k], op.top_k);
  for (Count k = 0; k < op.top_k; ++k) {
    const auto best = std::ranges::max_element(left);
    t[2][token * op.top_k + k] = static_cast<double>(best - left.begin());
    weights[k] = *best;
    *best = -1;
  }
  const double sum = op.normalize ? std::accumulate(weights.begin(), weights.end(), 0.0) : 1;
  for (double& weight : weights) weight /= sum;
}

void plain_route_backward(const kernel::Route& op, Operands& t, Count token) {
  const auto d_weights = row_of(t[0], token, op.top_k), p = row_of(t[1], token, op.experts);
  const auto expert = [&](Count k) { return static_cast<Count>(t[2][token * op.top_k + k]); };
  double sum = 0;
  for (Count k = 0; k < op.top_k; ++k) sum += p[expert(k)];
  Values d_p(op.experts);
  for (Count k = 0; k < op.top_k; ++k) {
    d_p[expert(k)] += d_weights[k] / (op.normalize ? sum : 1);
    for (Count j = 0; op.normalize && j < op.top_k; ++j) d_p[expert(j)] -= d_weights[k] * p[expert(k)] / (sum * sum);
  }
  const double mean = std::inner_product(p.begin(), p.end(), d_p.begin(), 0.0);
  for (Count e = 0; e < op.experts; ++e) t[3][token * op.experts + e] = p[e] * (d_p[e] - mean);
}

/// Calls visit(choice, element of the token, element of its row) for each choice that has a slot.
template <class Visit>
void for_each_routed(const Values& slots, Count top_k, Count width, Visit visit) {
  for (Count choice = 0; choice < std::ssize(slots); ++choice) {
    const auto slot = static_cast<Count>(slots[choice]);
    for (Count i = 0; slot >= 0 && i < width; ++i) visit(choice, choice / top_k * width + i, slot * width + i);
  }
}

}  // namespace

void reference(const kernel::Route& op, Operands& t) {
  for (Count token = 0; token < std::ssize(t[1]) / op.experts; ++token) {
    op.direction == Direction::forward ? plain_route_forward(op, t, token) : plain_route_backward(op, t, token);
  }
}

void reference(const kernel::AssignSlots& op, Operands& t) {
  const Count capacity = op.capacity.scale;
  Count packed = 0;
  std::ranges::fill(t[1], -1);
  for (Count expert = 0; expert < op.experts; ++expert) {
    Count seen = 0;
    for (Count k = 0; k < op.top_k; ++k) {
      for (Count choice = k; choice < std::ssize(t[0]); choice += op.top_k) {
        if (static_cast<Count>(t[0][choice]) != op.first_expert + expert) continue;
        const bool fits = capacity == 0 || seen < capacity;
        if (fits) t[1][choice] = static_cast<double>(capacity == 0 || op.packed ? packed++ : expert * capacity + seen);
        if (fits || !op.packed) ++seen;
      }
    }
    t[2][expert] = static_cast<double>(seen);
  }
}

void reference(const kernel::LargestCount&, Operands& t) { t[1][0] = std::ranges::max(t[0]); }

void reference(const kernel::Dispatch& op, Operands& t) {
  std::ranges::fill(t[2], 0);
  for_each_routed(t[1], op.top_k, op.width, [&](Count, Count token, Count row) { t[2][row] = t[0][token]; });
}

void reference(const kernel::Combine& op, Operands& t) {
  if (op.direction == Direction::forward) {
    std::ranges::fill(t[3], 0);
    for_each_routed(t[1], op.top_k, op.width, [&](Count choice, Count token, Count row) {
      t[3][token] += t[0][row] * (t[2].empty() ? 1 : t[2][choice]);
    });
    return;
  }
  std::ranges::fill(t[4], 0);
  std::ranges::fill(t[5], 0);
  for_each_routed(t[2], op.top_k, op.width, [&](Count choice, Count token, Count row) {
    t[4][row] = t[0][token] * t[3][choice];
    t[5][choice] += t[0][token] * t[1][row];
  });
}

void reference(const kernel::Regroup& op, Operands& t) {
  Count by_expert = 0;
  for (Count expert = 0; expert < op.experts; ++expert) {
    for (Count source = 0; source < op.sources; ++source) {
      const auto run = t[1].begin() + source * op.experts + expert;
      const Count by_source = static_cast<Count>(std::accumulate(t[1].begin(), run, 0.0)) * op.width;
      const Count elements = static_cast<Count>(*run) * op.width;
      const bool forward = op.direction == Direction::forward;
      std::copy_n(t[0].data() + (forward ? by_source : by_expert), elements,
                  t[2].data() + (forward ? by_expert : by_source));
      by_expert += elements;
    }
  }
}

}  // namespace rankcast::checks
