// Attention as matmuls over tiles, so that its memory grows with the length and not with its square. A tile is
// a run of queries, every key that one of them sees, and one query head for each of several key heads.
#pragma once

#include <cmath>

#include "executor/kernels/elementwise.hpp"

namespace rankcast::kernels {

/// Rows of scores start on a multiple of kLanes, which tensor cores need too.
inline Count score_stride(Count keys) { return round_up(keys, kLanes); }

/// The most that a tile holds.
struct TileLimits {
  Count queries, kv_heads, scores;
};

inline TileLimits tile_limits(const kernel::Attend& op, const Tuning& tuning) {
  const bool windowed = op.causal && op.window > 0;
  const Count keys = score_stride(windowed ? smaller(op.length, op.window + tuning.attention_queries) : op.length);
  const Count queries =
      larger<Count>(smaller(smaller(op.length, tuning.attention_queries), tuning.attention_scores / keys), 1);
  const Count kv_heads = larger<Count>(smaller(op.kv_heads, tuning.attention_scores / (queries * keys)), 1);
  return {queries, kv_heads, kv_heads * queries * keys};
}

struct AttentionTile {
  kernel::Attend op;
  Count sample = 0, first_kv_head = 0, kv_heads = 0;
  Count group = 0, member = 0;  // query heads that share a key head, and which of them this is
  Count first_query = 0, queries = 0, first_key = 0, keys = 0, stride = 0;

  [[nodiscard]] Matrix of_queries(Floats values, Count dim) const {
    const Count head = first_kv_head * group + member;
    return {values + ((sample * op.length + first_query) * op.heads + head) * dim, op.heads * dim, group * dim};
  }
  [[nodiscard]] Matrix of_keys(Floats values, Count dim) const {
    return {values + ((sample * op.length + first_key) * op.kv_heads + first_kv_head) * dim, op.kv_heads * dim, dim};
  }
  [[nodiscard]] Matrix of_scores(Floats values) const { return {values, stride, queries * stride}; }
  /// In [kv_heads, length, dim].
  [[nodiscard]] Matrix of_key_sums(Floats values, Count dim) const {
    return {values + first_key * dim, dim, op.length * dim};
  }

  /// scores = a of the queries times b of the keys
  [[nodiscard]] Gemm pairs(Floats a, Floats b, Count dim, Floats scores) const {
    Matrix across = of_keys(b, dim);
    across.transposed = true;
    return {queries, keys, dim, of_queries(a, dim), across, of_scores(scores), false, kv_heads};
  }
  /// out of the queries = scores times b of the keys
  [[nodiscard]] Gemm over_keys(Floats scores, Floats b, Count dim, Floats out) const {
    return {queries, dim, keys, of_scores(scores), of_keys(b, dim), of_queries(out, dim), false, kv_heads};
  }
  /// sums of the keys += the transposed scores times b of the queries
  [[nodiscard]] Gemm over_queries(Floats scores, Floats b, Count dim, Floats sums) const {
    Matrix across = of_scores(scores);
    across.transposed = true;
    return {keys, dim, queries, across, of_queries(b, dim), of_key_sums(sums, dim), true, kv_heads};
  }

  /// A row of the tile's scores: its query, its head, and the columns that it sees.
  struct Row {
    Count query, head, begin, end;
  };
  [[nodiscard]] RANKCAST_DEVICE Row row(Count index) const {
    const Count query = first_query + index % queries;
    return {query, (first_kv_head + index / queries) * group + member,
            op.window > 0 ? query - op.window + 1 - first_key : 0, op.causal ? query + 1 - first_key : keys};
  }
  [[nodiscard]] RANKCAST_DEVICE Count statistic_of(const Row& at) const {
    return (sample * op.heads + at.head) * op.length + at.query;
  }
};

/// Calls `visit` with one tile for each sample and run of key heads, whose queries are yet to be chosen.
template <class Visit>
void for_each_head_run(const kernel::Attend& op, const TileLimits& limits, Visit visit) {
  for (Count sample = 0; sample < op.batch; ++sample) {
    for (Count first = 0; first < op.kv_heads; first += limits.kv_heads) {
      visit(AttentionTile{op, sample, first, smaller(limits.kv_heads, op.kv_heads - first), op.heads / op.kv_heads});
    }
  }
}

template <class Visit>
void for_each_tile(AttentionTile tile, const TileLimits& limits, Visit visit) {
  const kernel::Attend& op = tile.op;
  for (tile.first_query = 0; tile.first_query < op.length; tile.first_query += limits.queries) {
    tile.queries = smaller(limits.queries, op.length - tile.first_query);
    tile.first_key = op.window > 0 ? larger<Count>(tile.first_query - op.window + 1, 0) : 0;
    tile.keys = (op.causal ? tile.first_query + tile.queries : op.length) - tile.first_key;
    tile.stride = score_stride(tile.keys);
    for (tile.member = 0; tile.member < tile.group; ++tile.member) visit(tile);
  }
}

/// The operands that both directions have, from operand `first` on.
struct AttentionOperands {
  Floats q, k, v, o, log_sum_exp;
  float scale;

  AttentionOperands(const kernel::Attend& op, const Arguments& args, std::size_t first)
      : q(args.floats(first, op.batch * op.length * op.heads * op.qk_dim)),
        k(args.floats(first + 1, op.batch * op.length * op.kv_heads * op.qk_dim)),
        v(args.floats(first + 2, op.batch * op.length * op.kv_heads * op.value_dim)),
        o(args.floats(first + 3, op.batch * op.length * op.heads * op.value_dim)),
        log_sum_exp(args.floats(first + 4, op.batch * op.heads * op.length)),
        scale(1 / std::sqrt(static_cast<float>(op.qk_dim))) {
    args.require(k.bf16 == q.bf16 && v.bf16 == q.bf16 && o.bf16 == q.bf16, "q, k, v and o must have one type");
  }
};

template <class Device>
void softmax_rows(Device& device, const AttentionTile& tile, const AttentionOperands& in, Floats scores,
                  Floats probabilities) {
  device.rows(tile.kv_heads * tile.queries, tile.keys, [=] RANKCAST_DEVICE(auto team, Count index) {
    const AttentionTile::Row row = tile.row(index);
    const Floats values = scores + index * tile.stride;
    const float top = team.maximum(
        tile.keys, [&](auto lanes) { return lanes.within(row.begin, row.end, lanes.load(values), kLowest); });
    const float sum = team.sum(tile.keys, [&](auto lanes) {
      const auto weights = lanes.within(row.begin, row.end, exponential((lanes.load(values) - top) * in.scale), 0);
      lanes.store(values, weights);
      return weights;
    });
    const float share = 1 / sum;
    team.each(tile.keys,
              [&](auto lanes) { lanes.store(probabilities + index * tile.stride, lanes.load(values) * share); });
    if (team.leads()) in.log_sum_exp.set(tile.statistic_of(row), top * in.scale + logf(sum));
  });
}

/// Matmuls take factors of one type, so bf16 needs a second array beside each fp32 one; fp32 works in place.
struct ScoreArrays {
  Floats wide, factor;

  static Count narrow_elements(const TileLimits& limits, bool bf16) { return bf16 ? ceil_div(limits.scores, 2) : 0; }
  ScoreArrays(float* wide_array, float* narrow_array, bool bf16)
      : wide{wide_array}, factor{bf16 ? narrow_array : wide_array, bf16} {}
};

template <class Device>
void attend_forward(Device& device, const kernel::Attend& op, const Arguments& args) {
  const AttentionOperands in(op, args, 0);
  const TileLimits limits = tile_limits(op, Device::kTuning);
  const auto scratch = scratch_arrays<float>(device, limits.scores, ScoreArrays::narrow_elements(limits, in.q.bf16));
  const ScoreArrays scores(scratch[0], scratch[1], in.q.bf16);
  for_each_head_run(op, limits, [&](const AttentionTile& heads) {
    for_each_tile(heads, limits, [&](const AttentionTile& tile) {
      device.multiply(tile.pairs(in.q, in.k, op.qk_dim, scores.wide));
      softmax_rows(device, tile, in, scores.wide, scores.factor);
      device.multiply(tile.over_keys(scores.factor, in.v, op.value_dim, in.o));
    });
  });
}

/// Turns scores into probabilities, and the probabilities' gradient into that of the scores.
template <class Device>
void softmax_rows_backward(Device& device, const AttentionTile& tile, const AttentionOperands& in, Floats d_o,
                           const ScoreArrays& scores, const ScoreArrays& gradients) {
  device.rows(tile.kv_heads * tile.queries, tile.keys, [=] RANKCAST_DEVICE(auto team, Count index) {
    const AttentionTile::Row row = tile.row(index);
    const kernel::Attend& op = tile.op;
    const Count output = ((tile.sample * op.length + row.query) * op.heads + row.head) * op.value_dim;
    const float mean_gradient =
        team.sum(op.value_dim, [&](auto lanes) { return lanes.load(d_o + output) * lanes.load(in.o + output); });
    const float log_sum_exp = in.log_sum_exp.get(tile.statistic_of(row));
    const Count start = index * tile.stride;
    team.each(tile.keys, [&](auto lanes) {
      const auto probability =
          lanes.within(row.begin, row.end, exponential(lanes.load(scores.wide + start) * in.scale - log_sum_exp), 0);
      const auto gradient = probability * (lanes.load(gradients.wide + start) - mean_gradient) * in.scale;
      lanes.store(scores.factor + start, probability);
      lanes.store(gradients.factor + start, gradient);
    });
  });
}

template <class Device>
void store_key_sums(Device& device, const AttentionTile& heads, Floats sums, Count dim, Floats out) {
  const Count length = heads.op.length;
  copy_rows(device, sums, heads.of_keys(out, dim).values,
            {{heads.kv_heads, length, 1}, {length * dim, dim}, {dim, heads.op.kv_heads * dim}, dim});
}

template <class Device>
void attend_backward(Device& device, const kernel::Attend& op, const Arguments& args) {
  const AttentionOperands in(op, args, 1);
  const Count tokens = op.batch * op.length;
  const Floats d_o = args.floats(0, tokens * op.heads * op.value_dim),
               dq = args.floats(6, tokens * op.heads * op.qk_dim);
  const Floats dk = args.floats(7, tokens * op.kv_heads * op.qk_dim);
  const Floats dv = args.floats(8, tokens * op.kv_heads * op.value_dim);
  args.require(d_o.bf16 == in.q.bf16 && dq.bf16 == in.q.bf16, "do and dq must have the type of q");

  const TileLimits limits = tile_limits(op, Device::kTuning);
  const Count narrow = ScoreArrays::narrow_elements(limits, in.q.bf16), keys = limits.kv_heads * op.length;
  const auto scratch = scratch_arrays<float>(device, limits.scores, narrow, limits.scores, narrow, keys * op.qk_dim,
                                             keys * op.value_dim);
  const ScoreArrays scores(scratch[0], scratch[1], in.q.bf16), gradients(scratch[2], scratch[3], in.q.bf16);
  const Floats dk_sums{scratch[4]}, dv_sums{scratch[5]};
  for_each_head_run(op, limits, [&](const AttentionTile& heads) {
    fill(device, dk_sums, keys * op.qk_dim, 0);
    fill(device, dv_sums, keys * op.value_dim, 0);
    for_each_tile(heads, limits, [&](const AttentionTile& tile) {
      device.multiply(tile.pairs(in.q, in.k, op.qk_dim, scores.wide));
      device.multiply(tile.pairs(d_o, in.v, op.value_dim, gradients.wide));
      softmax_rows_backward(device, tile, in, d_o, scores, gradients);
      device.multiply(tile.over_queries(scores.factor, d_o, op.value_dim, dv_sums));
      device.multiply(tile.over_queries(gradients.factor, in.q, op.qk_dim, dk_sums));
      device.multiply(tile.over_keys(gradients.factor, in.k, op.qk_dim, dq));
    });
    store_key_sums(device, heads, dk_sums, op.qk_dim, dk);
    store_key_sums(device, heads, dv_sums, op.value_dim, dv);
  });
}

template <class Device>
void run(Device& device, const kernel::Attend& op, const Arguments& args) {
  args.require(op.kv_heads > 0 && op.heads % op.kv_heads == 0, "heads must be a multiple of kv_heads");
  args.require(op.length > 0 && op.qk_dim > 0 && op.value_dim > 0, "the length and the heads' sizes must be positive");
  op.direction == Direction::forward ? attend_forward(device, op, args) : attend_backward(device, op, args);
}

}  // namespace rankcast::kernels
