#include "lowering/graph/tensor_overlap.hpp"

#include <numeric>

namespace rankcast::graph {
namespace {

// The defaults of transformer_engine/pytorch/module/base.py, initialize_ub.
constexpr int kRingMultiprocessors = 1;  // the copy engines move the data
constexpr int kPipelineMultiprocessors = 16;
constexpr Count kPipelineParts = 4;

Tensor row_range(const Tensor& x, Count first, Count rows) { return x.part(first * x.width, x.shape().tall(rows)); }

void communicate_beside(Tracer& t, CollectiveKind kind, int multiprocessors, const Tensor& input,
                        const Tensor& output) {
  Collective collective{kind, t.group(GroupRole::tensor)};
  collective.multiprocessors = multiprocessors;
  t.builder.wait_stream(Stream::exchange, Stream::compute);
  const auto stream = t.builder.on(Stream::exchange);
  t.builder.collective(collective, input, output);
}

}  // namespace

Tensor multiply_while_gathering(Tracer& t, const Tensor& shard, const Tensor& output, const MatmulOfRows& multiply) {
  const Count rows = shard.rows().scale;
  const Count earlier = rows * (t.layout.tp - 1);
  Tensor whole = t.empty("gathered sequence", shard.shape().tall(earlier + rows));
  const auto one_launch = t.builder.in_cuda_graph();  // the library issues all parts in one call
  communicate_beside(t, CollectiveKind::all_gather, kRingMultiprocessors, shard, whole);
  multiply(earlier, shard, out(row_range(output, 0, earlier)));  // the own shard stands for those that have arrived
  t.builder.wait_stream(Stream::compute, Stream::exchange);
  multiply(rows, row_range(whole, earlier, rows), out(row_range(output, earlier, rows)));
  return whole;
}

Tensor multiply_while_scattering(Tracer& t, const Tensor& input, const Shape& output, const MatmulOfRows& multiply) {
  const Count own_rows = output.rows.scale / t.layout.tp;
  const Count parts = std::gcd(kPipelineParts, own_rows);
  const Count rows = output.rows.scale / parts;
  const Tensor partial = t.empty("partial sums", output);
  Tensor sum = t.empty("sequence shard", output.tall(own_rows));
  const auto one_launch = t.builder.in_cuda_graph();  // the library issues all parts in one call
  for (Count part = 0; part < parts; ++part) {
    const Tensor computed = row_range(partial, part * rows, rows);
    multiply(rows, row_range(input, part * rows, rows), out(computed));
    communicate_beside(t, CollectiveKind::reduce_scatter, kPipelineMultiprocessors, computed,
                       row_range(sum, part * own_rows / parts, own_rows / parts));
  }
  t.builder.wait_stream(Stream::compute, Stream::exchange);
  return sum;
}

}  // namespace rankcast::graph
