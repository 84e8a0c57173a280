#pragma once

#include <functional>
#include <vector>

#include "executor/kernels/cpu_pack.hpp"
#include "executor/kernels/host.hpp"

namespace rankcast::kernels {

/// With fused multiply-add.
bool has_avx2();

/// The CPU's Device (device.hpp): OpenMP threads, vector instructions chosen at run time, and a BLAS's matmul.
class CpuDevice {
 public:
  /// A tile of scores fits in the caches.
  static constexpr Tuning kTuning{.attention_queries = 128, .attention_scores = 1 << 19, .scanning_threads = 1};

  CpuDevice(int threads, HostMatmul matmul);

  template <class Body>
  void scalars(Count count, Body body) {
    split(count, kGrain / 16, [=](Count begin, Count end) {
      for (Count i = begin; i < end; ++i) body(i);
    });
  }

  template <class Body>
  void packs(Count rows, Count width, Body body) {
    const Count per_row = ceil_div(width, kLanes);
    split(rows * per_row, kGrain / kLanes, [=](Count begin, Count end) {
      for (Count row = begin / per_row; row * per_row < end; ++row) {
        const Count first = larger<Count>(begin - row * per_row, 0) * kLanes;
        for_each_pack(first, smaller(width, (end - row * per_row) * kLanes), [&](CpuLanes lanes) { body(row, lanes); });
      }
    });
  }

  template <class Body>
  void rows(Count count, Count width, Body body) {
    split(count, ceil_div(kGrain, width + 1), [=](Count begin, Count end) {
      for (Count row = begin; row < end; ++row) body(CpuTeam{}, row);
    });
  }

  void multiply(const Gemm& gemm);
  void* scratch(Bytes bytes);

 private:
  /// The fewest elements that repay waking a thread.
  static constexpr Count kGrain = 16384;

#ifdef __x86_64__
  /// The loop is inlined whole, and so compiled for AVX2. Copying it lets its captures stay in registers across stores.
  template <class Loop>
  [[gnu::flatten, gnu::target("avx2,fma")]] static void run_wide(const Loop& loop, Count begin, Count end) {
    Loop{loop}(begin, end);
  }
#endif

  template <class Loop>
  void run_here(const Loop& loop, Count begin, Count end) const {
#ifdef __x86_64__
    if (wide_) return run_wide(loop, begin, end);
#endif
    loop(begin, end);
  }

  template <class Loop>
  void split(Count count, Count grain, const Loop& loop) {
    if (count <= 0) return;
    const auto parts = static_cast<int>(smaller<Count>(threads_, ceil_div(count, grain)));
    in_parallel(parts, [&](int part) { run_here(loop, count * part / parts, count * (part + 1) / parts); });
  }

  static void in_parallel(int parts, const std::function<void(int)>& work);
  void convert(const Matrix& from, const Matrix& to, Count rows, Count columns) const;
  void multiply_tile(const Gemm& tile, float* staging) const;
  void multiply_block(const Gemm& block, std::vector<float>& staging) const;

  int threads_;
  HostMatmul multiply_fp32_;
  bool wide_ = has_avx2();
  std::vector<float> scratch_;
  std::vector<std::vector<float>> staging_;  // for each thread, fp32 copies of bf16 tiles
};

}  // namespace rankcast::kernels
