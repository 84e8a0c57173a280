#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "executor/self_check/reference.hpp"

namespace rankcast::checks {
namespace {

double dot(std::span<const double> a, std::span<const double> b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

void add_to_row(Values& to, Count row, double scale, std::span<const double> values) {
  for (std::size_t i = 0; i < values.size(); ++i) to[row * values.size() + i] += scale * values[i];
}

double activation(Activation function, double x) {
  if (function == Activation::silu) return x / (1 + std::exp(-x));
  if (function == Activation::gelu) return x * (1 + std::erf(x / std::numbers::sqrt2)) / 2;
  if (function == Activation::relu) return std::max(x, 0.0);
  return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2;
}

/// A difference from the left, so that ReLU's slope at 0 is 0, as in PyTorch.
double activation_slope(Activation function, double x) {
  constexpr double kStep = 1e-7;
  return (activation(function, x) - activation(function, x - kStep)) / kStep;
}

void plain_normalize_forward(const kernel::Normalize& op, Operands& t, Count row) {
  const auto x = row_of(t[0], row, op.width);
  const auto width = static_cast<double>(op.width);
  const double mean = op.centered ? std::accumulate(x.begin(), x.end(), 0.0) / width : 0;
  const double scale = 1 / std::sqrt(dot(x, x) / width - mean * mean + op.epsilon);
  for (Count i = 0; i < op.width; ++i)
    t[3][row * op.width + i] = (x[i] - mean) * scale * t[1][i] + (t[2].empty() ? 0 : t[2][i]);
  t[4][2 * row] = mean;
  t[4][2 * row + 1] = scale;
}

void plain_normalize_backward(const kernel::Normalize& op, Operands& t, Count row) {
  const auto dy = row_of(t[0], row, op.width), x = row_of(t[1], row, op.width);
  const double mean = t[3][2 * row], scale = t[3][2 * row + 1];
  double d_variance = 0, d_mean = 0;
  for (Count i = 0; i < op.width; ++i) {
    d_variance -= dy[i] * t[2][i] * (x[i] - mean) * std::pow(scale, 3) / 2;
    if (op.centered) d_mean -= dy[i] * t[2][i] * scale;
    if (!t[5].empty()) t[5][i] += dy[i] * (x[i] - mean) * scale;
    if (!t[6].empty()) t[6][i] += dy[i];
  }
  for (Count i = 0; i < op.width; ++i) {
    t[4][row * op.width + i] =
        dy[i] * t[2][i] * scale + (2 * d_variance * (x[i] - mean) + d_mean) / static_cast<double>(op.width);
  }
}

/// `query` is a row of q: a token and a head.
void plain_attention(const kernel::Attend& op, Operands& t, Count query) {
  const bool forward = op.direction == Direction::forward;
  const Values &q = t[forward ? 0 : 1], &k = t[forward ? 1 : 2], &v = t[forward ? 2 : 3];
  const Count head = query % op.heads, position = query / op.heads % op.length, sample = query / op.heads / op.length;
  const double scale = 1 / std::sqrt(static_cast<double>(op.qk_dim));
  std::vector<Count> keys;
  Values scores;
  for (Count other = 0; other < op.length; ++other) {
    if ((op.causal && other > position) || (op.window > 0 && position - other >= op.window)) continue;
    keys.push_back((sample * op.length + other) * op.kv_heads + head * op.kv_heads / op.heads);
    scores.push_back(scale * dot(row_of(q, query, op.qk_dim), row_of(k, keys.back(), op.qk_dim)));
  }
  const Values probabilities = softmax(scores);
  if (forward) {
    for (std::size_t i = 0; i < keys.size(); ++i)
      add_to_row(t[3], query, probabilities[i], row_of(v, keys[i], op.value_dim));
    t[4][(sample * op.heads + head) * op.length + position] = log_sum_exp(scores);
    return;
  }
  const auto d_o = row_of(t[0], query, op.value_dim);
  Values d_probabilities;
  for (const Count key : keys) d_probabilities.push_back(dot(d_o, row_of(v, key, op.value_dim)));
  const double mean = dot(probabilities, d_probabilities);
  for (std::size_t i = 0; i < keys.size(); ++i) {
    const double d_score = scale * probabilities[i] * (d_probabilities[i] - mean);
    add_to_row(t[6], query, d_score, row_of(k, keys[i], op.qk_dim));
    add_to_row(t[7], keys[i], d_score, row_of(q, query, op.qk_dim));
    add_to_row(t[8], keys[i], probabilities[i], d_o);
  }
}

}  // namespace

void reference(const kernel::Embed& op, Operands& t) {
  const bool forward = op.direction == Direction::forward;
  const Count rows = std::ssize(t[forward ? 1 : 2]) / op.width;
  std::ranges::fill(t[2], 0);
  for (Count token = 0; token < std::ssize(t[0]); ++token) {
    const Count row = static_cast<Count>(t[0][token]) - op.first_row;
    if (row >= 0 && row < rows)
      add_to_row(t[2], forward ? token : row, 1, row_of(t[1], forward ? row : token, op.width));
  }
}

void reference(const kernel::Normalize& op, Operands& t) {
  std::ranges::fill(t[5], 0);
  std::ranges::fill(t[6], 0);
  for (Count row = 0; row < std::ssize(t[0]) / op.width; ++row) {
    op.direction == Direction::forward ? plain_normalize_forward(op, t, row) : plain_normalize_backward(op, t, row);
  }
}

void reference(const kernel::Rotary& op, Operands& t) {
  t[1] = t[0];
  for (Count head = 0; head < std::ssize(t[0]) / op.head_dim; ++head) {
    const auto position = static_cast<double>(op.first_position + head / op.heads % op.length);
    for (Count i = 0; i < op.rotary_dim / 2; ++i) {
      const double turn = std::pow(double{op.theta}, -2 * static_cast<double>(i) / static_cast<double>(op.rotary_dim));
      const double angle = (op.direction == Direction::forward ? position : -position) * turn;
      const Count real = head * op.head_dim + i, imaginary = real + op.rotary_dim / 2;
      t[1][real] = t[0][real] * std::cos(angle) - t[0][imaginary] * std::sin(angle);
      t[1][imaginary] = t[0][real] * std::sin(angle) + t[0][imaginary] * std::cos(angle);
    }
  }
}

void reference(const kernel::Attend& op, Operands& t) {
  if (op.direction == Direction::forward) std::ranges::fill(t[3], 0);
  for (const int gradient : {6, 7, 8}) std::ranges::fill(t[gradient], 0);
  for (Count query = 0; query < op.batch * op.length * op.heads; ++query) plain_attention(op, t, query);
}

void reference(const kernel::Activate& op, Operands& t) {
  for (std::size_t i = 0; i < t[0].size(); ++i) {
    if (op.direction == Direction::forward) {
      t[1][i] = activation(op.function, t[0][i]);
    } else {
      t[2][i] = t[0][i] * activation_slope(op.function, t[1][i]);
    }
  }
}

void reference(const kernel::GatedActivate& op, Operands& t) {
  const int pair = op.packed ? 1 : 2;  // operands that gate and up take
  const auto half = [&](int first, int which, Count i) -> double& {
    return op.packed ? t[first][(i / op.width * 2 + which) * op.width + i % op.width] : t[first + which][i];
  };
  const bool forward = op.direction == Direction::forward;
  for (Count i = 0; i < std::ssize(t[forward ? pair : 0]); ++i) {
    if (forward) {
      t[pair][i] = activation(op.function, half(0, 0, i)) * half(0, 1, i);
    } else {
      half(1 + pair, 0, i) = t[0][i] * half(1, 1, i) * activation_slope(op.function, half(1, 0, i));
      half(1 + pair, 1, i) = t[0][i] * activation(op.function, half(1, 0, i));
    }
  }
}

void reference(const kernel::LogitStatistics& op, Operands& t) {
  for (Count token = 0; token < std::ssize(t[1]); ++token) {
    const auto logits = row_of(t[0], token, op.vocabulary.width).first(op.vocabulary.valid);
    const Count label = static_cast<Count>(t[1][token]) - op.vocabulary.first_token;
    t[2][3 * token] = std::ranges::max(logits);
    t[2][3 * token + 1] = std::exp(log_sum_exp(logits) - t[2][3 * token]);
    t[2][3 * token + 2] = label >= 0 && label < op.vocabulary.valid ? logits[label] : 0;
  }
}

void reference(const kernel::CrossEntropy& op, Operands& t) {
  const Count tokens = std::ssize(t[1]);
  for (Count token = 0; token < tokens; ++token) {
    double sum = 0, label_logit = 0;
    for (Count entry = 3 * token; entry < std::ssize(t[0]); entry += 3 * tokens) {
      sum += std::exp(t[0][entry]) * t[0][entry + 1];
      label_logit += t[0][entry + 2];
    }
    t[2][token] = std::log(sum);
    if (t[1][token] >= 0) t[3][0] += op.scale * (t[2][token] - label_logit);
  }
}

void reference(const kernel::CrossEntropyGradient& op, Operands& t) {
  for (Count i = 0; i < std::ssize(t[0]); ++i) {
    const Count token = i / op.vocabulary.width, column = i % op.vocabulary.width;
    const auto label = static_cast<Count>(t[1][token]);
    const double one_hot = op.vocabulary.first_token + column == label ? 1 : 0;
    t[3][i] = label < 0 || column >= op.vocabulary.valid ? 0 : op.scale * (std::exp(t[0][i] - t[2][token]) - one_hot);
  }
}

}  // namespace rankcast::checks
