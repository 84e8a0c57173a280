#include "executor/kernels/cpu_device.hpp"

#include <stdexcept>

namespace rankcast::kernels {
namespace {

// Edges of the tiles in which a bf16 matmul is widened: 3.5 MiB for each thread.
constexpr Count kTileRows = 512, kTileColumns = 1024, kTileDepth = 256;
constexpr Count kLeastFlopsPerThread = 1 << 19;

/// The matrix from element (row, column) on, as the matmul sees it.
Matrix from_corner(Matrix matrix, Count row, Count column) {
  matrix.values =
      matrix.values + (matrix.transposed ? column * matrix.row_stride + row : row * matrix.row_stride + column);
  return matrix;
}

Gemm block_of(Gemm gemm, Count row, Count rows, Count column, Count columns) {
  gemm.m = smaller(rows, gemm.m - row);
  gemm.n = smaller(columns, gemm.n - column);
  gemm.a = from_corner(gemm.a, row, 0);
  gemm.b = from_corner(gemm.b, 0, column);
  gemm.c = from_corner(gemm.c, row, column);
  return gemm;
}

Gemm item_of(Gemm gemm, Count index) {
  for (Matrix* matrix : {&gemm.a, &gemm.b, &gemm.c}) matrix->values = matrix->values + index * matrix->batch_stride;
  gemm.batch = 1;
  return gemm;
}

/// Halving the longer side makes each thread pack the smaller factor again, not the larger.
Gemm share_of(const Gemm& gemm, Count part, Count parts) {
  const Count size = round_up(ceil_div(larger(gemm.m, gemm.n), parts), 16);
  if (part * size >= larger(gemm.m, gemm.n)) return {};
  return gemm.m > gemm.n ? block_of(gemm, part * size, size, 0, gemm.n) : block_of(gemm, 0, gemm.m, part * size, size);
}

}  // namespace

bool has_avx2() {
#ifdef __x86_64__
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
#else
  return false;
#endif
}

void load_partial(Floats from, int count, float* lanes) {
  for (int lane = 0; lane < kLanes; ++lane) lanes[lane] = lane < count ? from.get(lane) : 0;
}

void store_partial(const float* lanes, int count, Floats to) {
  for (int lane = 0; lane < count; ++lane) to.set(lane, lanes[lane]);
}

CpuDevice::CpuDevice(int threads, HostMatmul matmul)
    : threads_(larger(threads, 1)), multiply_fp32_(matmul), staging_(static_cast<std::size_t>(threads_)) {}

void CpuDevice::in_parallel(int parts, const std::function<void(int)>& work) {
  if (parts == 1) return work(0);
#pragma omp parallel for num_threads(parts) schedule(static, 1)
  for (int part = 0; part < parts; ++part) work(part);
}

void* CpuDevice::scratch(Bytes bytes) {
  const auto elements = static_cast<std::size_t>(ceil_div(bytes, sizeof(float)));
  if (elements > scratch_.size()) {
    scratch_ = std::vector<float>();
    scratch_.resize(elements);
  }
  return scratch_.data();
}

void CpuDevice::multiply(const Gemm& gemm) {
  if (multiply_fp32_ == nullptr) throw std::invalid_argument("this backend has no matmul on the host");
  const Count flops = 2 * gemm.batch * gemm.m * gemm.n * gemm.k;
  const auto parts = static_cast<int>(smaller<Count>(threads_, ceil_div(flops, kLeastFlopsPerThread)));
  const Count shared_out = gemm.batch - gemm.batch % parts;
  for (int part = 0; gemm.a.values.bf16 && part < parts; ++part) {
    staging_[part].resize(kTileRows * kTileDepth + kTileDepth * kTileColumns + kTileRows * kTileColumns);
  }
  in_parallel(parts, [&](int part) {
    for (Count item = part; item < shared_out; item += parts) multiply_block(item_of(gemm, item), staging_[part]);
    for (Count item = shared_out; item < gemm.batch; ++item) {
      multiply_block(share_of(item_of(gemm, item), part, parts), staging_[part]);
    }
  });
}

void CpuDevice::convert(const Matrix& from, const Matrix& to, Count rows, Count columns) const {
  const Count width = from.transposed ? rows : columns;
  const auto loop = [=](Count begin, Count end) {
    for (Count row = begin; row < end; ++row) {
      for_each_pack(0, width, [&](CpuLanes lanes) {
        lanes.store(to.values + row * to.row_stride, lanes.load(from.values + row * from.row_stride));
      });
    }
  };
  run_here(loop, 0, from.transposed ? columns : rows);
}

void CpuDevice::multiply_tile(const Gemm& tile, float* staging) const {
  const auto staged = [&](const Matrix& matrix, Count rows, Count columns, Count offset) {
    return Matrix{{staging + offset}, matrix.transposed ? rows : columns, 0, matrix.transposed};
  };
  Gemm wide = tile;
  if (tile.c.values.bf16) wide.c = staged(tile.c, tile.m, tile.n, (kTileRows + kTileColumns) * kTileDepth);
  if (tile.c.values.bf16 && tile.accumulate) convert(tile.c, wide.c, tile.m, tile.n);
  for (Count depth = 0; depth < tile.k; depth += kTileDepth) {
    wide.k = smaller(kTileDepth, tile.k - depth);
    wide.a = staged(tile.a, tile.m, wide.k, 0);
    wide.b = staged(tile.b, wide.k, tile.n, kTileRows * kTileDepth);
    convert(from_corner(tile.a, 0, depth), wide.a, tile.m, wide.k);
    convert(from_corner(tile.b, depth, 0), wide.b, wide.k, tile.n);
    multiply_fp32_(wide);
    wide.accumulate = true;
  }
  if (tile.c.values.bf16) convert(wide.c, tile.c, tile.m, tile.n);
}

void CpuDevice::multiply_block(const Gemm& block, std::vector<float>& staging) const {
  if (block.m == 0) return;
  if (!block.a.values.bf16) return multiply_fp32_(block);
  for (Count row = 0; row < block.m; row += kTileRows) {
    for (Count column = 0; column < block.n; column += kTileColumns) {
      multiply_tile(block_of(block, row, kTileRows, column, kTileColumns), staging.data());
    }
  }
}

}  // namespace rankcast::kernels
