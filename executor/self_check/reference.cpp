#include "executor/self_check/reference.hpp"

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "executor/kernels/random.hpp"

namespace rankcast::checks {
namespace {

using kernel::Transpose;

void reference(const kernel::Opaque&, Operands&) { throw std::logic_error("an opaque kernel has no reference"); }

void reference(const kernel::Fill& op, Operands& t) { std::ranges::fill(t[0], op.value); }

// The hash itself is the definition of the random values; what is checked is where each of them lands.
void reference(const kernel::InitWeights& op, Operands& t, const KernelCase& example) {
  const std::uint64_t key = kernels::random_bits(kernels::weights_key(example.context.seed), op.parameter);
  for (Count i = 0; i < std::ssize(t[0]); ++i) {
    const Count place = op.slice.locate(i);
    t[0][i] = place < op.slice.whole ? op.mean + op.stddev * kernels::bell_shaped(kernels::random_bits(key, place)) : 0;
  }
}

void reference(const kernel::DrawTokens& op, Operands& t, const KernelCase& example) {
  const LaunchContext& at = example.context;
  for (Count row = 0; row < op.batch; ++row) {
    const Count sample = at.data_step * op.global_batch + at.micro_batch * op.sample_stride + op.first_sample + row;
    const std::uint64_t key = kernels::random_bits(kernels::tokens_key(at.seed), sample);
    Values sequence;
    for (Count i = 0; i < op.seq_len; ++i)
      sequence.push_back(static_cast<double>(kernels::random_bits(key, i) % op.vocab));
    sequence.push_back(-1);
    std::copy_n(&sequence[op.first_position], op.length, &t[0][row * op.length]);
    if (!t[1].empty()) std::copy_n(&sequence[op.first_position + 1], op.length, &t[1][row * op.length]);
  }
}

void reference(const kernel::Copy& op, Operands& t) {
  for (std::size_t i = 0; i < t[0].size(); ++i) t[1][i] = op.scale * t[0][i];
}

void reference(const kernel::Add& op, Operands& t) {
  for (std::size_t i = 0; i < t[0].size(); ++i) t[2][i] = t[0][i] + op.scale * t[1][i];
}

void reference(const kernel::StridedCopy& op, Operands& t) {
  for (Count i = 0; i < op.extents[0]; ++i) {
    for (Count j = 0; j < op.extents[1]; ++j) {
      for (Count k = 0; k < op.extents[2]; ++k) {
        const auto start = [&](const auto& strides) { return i * strides[0] + j * strides[1] + k * strides[2]; };
        std::copy_n(&t[0][start(op.in_strides)], op.run, &t[1][start(op.out_strides)]);
      }
    }
  }
}

void plain_matmul(const kernel::Matmul& op, const double* a, const double* b, double* c) {
  const Count m = op.m.scale, n = op.n, k = op.k.scale;
  for (Count i = 0; i < m; ++i) {
    for (Count j = 0; j < n; ++j) {
      double sum = op.accumulate ? c[i * n + j] : 0;
      for (Count l = 0; l < k; ++l) {
        sum += a[op.layout == Transpose::at_b ? l * m + i : i * k + l] *
               b[op.layout == Transpose::a_bt ? j * k + l : l * n + j];
      }
      c[i * n + j] = sum;
    }
  }
}

void reference(const kernel::Matmul& op, Operands& t) {
  const Count m = op.m.scale, n = op.n, k = op.k.scale;
  for (Count i = 0; i < op.batch; ++i) {
    plain_matmul(op, t[0].data() + i * m * k, t[1].data() + i * k * n, t[3].data() + i * m * n);
  }
  for (std::size_t i = 0; !t[2].empty() && i < t[3].size(); ++i) t[3][i] += t[2][i % n];
}

void reference(const kernel::GroupedMatmul& op, Operands& t, const KernelCase& example) {
  Count first = 0;
  for (Count group = 0; group < op.groups; ++group) {
    const Count rows = example.expert_rows[group], weights = group * op.n * op.k;
    if (op.layout == Transpose::at_b) {
      plain_matmul({op.n, op.k, rows, op.layout, op.accumulate}, t[0].data() + first * op.n, t[1].data() + first * op.k,
                   t[2].data() + weights);
    } else {
      plain_matmul({rows, op.n, op.k, op.layout, op.accumulate}, t[0].data() + first * op.k, t[1].data() + weights,
                   t[2].data() + first * op.n);
    }
    first += rows;
  }
}

void reference(const kernel::AddBias& op, Operands& t) {
  for (std::size_t i = 0; i < t[0].size(); ++i) t[2][i] = t[0][i] + t[1][i % op.width];
}

void reference(const kernel::ColumnSum& op, Operands& t) {
  std::ranges::fill(t[1], 0);
  for (std::size_t i = 0; i < t[0].size(); ++i) t[1][i % op.width] += t[0][i];
}

void reference(const kernel::Positions& op, Operands& t) {
  for (Count i = 0; i < std::ssize(t[0]); ++i) t[0][i] = static_cast<double>(op.first + i % op.length);
}

void reference(const kernel::SumSquares& op, Operands& t) {
  for (const double x : t[0]) t[1][0] += op.scale * x * x;
}

void reference(const kernel::ClipFactor& op, Operands& t) {
  t[1][0] = op.max_norm == 0 ? 1 : std::min(1.0, op.max_norm / (std::sqrt(t[0][0]) + 1e-6));
}

void reference(const kernel::OptimizerUpdate& op, Operands& t, const KernelCase& example) {
  const auto step = static_cast<double>(example.context.step + 1);
  const double beta1 = op.beta1, beta2 = op.beta2;
  Values &weights = t[2], &first = t[3], &second = t[4];
  for (std::size_t i = 0; i < weights.size(); ++i) {
    const double gradient = op.gradient_scale * (t[1].empty() ? 1 : t[1][0]) * t[0][i];
    first[i] += (1 - beta1) * (gradient - first[i]);
    second[i] += (1 - beta2) * (gradient * gradient - second[i]);
    const double mean = first[i] / (1 - std::pow(beta1, step)), square = second[i] / (1 - std::pow(beta2, step));
    weights[i] -= op.lr * (mean / (std::sqrt(square) + op.epsilon) + op.weight_decay * weights[i]);
  }
  if (!t[5].empty()) t[5] = weights;
}

}  // namespace

double log_sum_exp(std::span<const double> logits) {
  const double top = std::ranges::max(logits);
  double sum = 0;
  for (const double logit : logits) sum += std::exp(logit - top);
  return top + std::log(sum);
}

Values softmax(std::span<const double> logits) {
  const double total = log_sum_exp(logits);
  Values probabilities;
  for (const double logit : logits) probabilities.push_back(std::exp(logit - total));
  return probabilities;
}

std::vector<Values> reference_results(const KernelCase& example) {
  constexpr std::size_t kMostOperands = 9;
  Operands t(kMostOperands);
  for (std::size_t i = 0; i < example.operands.size(); ++i) t[i] = example.operands[i].values;
  std::visit(
      [&](const auto& op) {
        if constexpr (requires { reference(op, t); }) {
          reference(op, t);
        } else {
          reference(op, t, example);
        }
      },
      example.kernel);
  t.resize(example.operands.size());
  return t;
}

}  // namespace rankcast::checks
