// The GPU's Pack and team (executor/kernels/device.hpp). A thread holds a pack, so a warp moves 256 consecutive
// elements in 16-byte accesses; a block is a team.
#pragma once

#include <cmath>

#ifdef __CUDACC__
#include <cuda_bf16.h>
#endif

#include "executor/kernels/device.hpp"

namespace rankcast::cuda {

using kernels::Floats;
using kernels::kLanes;

inline constexpr int kWarpThreads = 32;
inline constexpr int kBlockThreads = 256;

template <class T, int kCount>
struct alignas(16) Aligned {
  T values[kCount];
};

/// `low` in the low half. The GPU does it in one instruction, as in PyTorch's kernels.
__device__ inline std::uint32_t to_bf16_pair(float low, float high) {
#ifdef __CUDACC__
  return kernels::same_bits<std::uint32_t>(__floats2bfloat162_rn(low, high));
#else
  return kernels::to_bf16(low) | std::uint32_t{kernels::to_bf16(high)} << 16U;
#endif
}

struct GpuPack {
  float lanes[kLanes];

  GpuPack() = default;
  __device__ GpuPack(float value) : GpuPack(generate([=](int) { return value; })) {}

  template <class Lane>
  static __device__ GpuPack generate(Lane lane) {
    GpuPack pack;
    for (int i = 0; i < kLanes; ++i) pack.lanes[i] = lane(i);
    return pack;
  }

  static __device__ GpuPack indices() {
    return generate([](int i) { return static_cast<float>(i); });
  }

  static __device__ bool moves_whole(Floats at, int count) {
    return count == kLanes && reinterpret_cast<std::uintptr_t>(at.data) % 16 == 0;
  }

  static __device__ GpuPack load(Floats from, int count) {
    if (!moves_whole(from, count)) return generate([&](int i) { return i < count ? from.get(i) : 0; });
    if (from.bf16) {
      const auto words = *static_cast<const Aligned<std::uint32_t, kLanes / 2>*>(from.data);
      return generate(
          [&](int i) { return kernels::from_bf16(static_cast<std::uint16_t>(words.values[i / 2] >> (i % 2 * 16))); });
    }
    const auto floats = *static_cast<const Aligned<float, kLanes>*>(from.data);
    return generate([&](int i) { return floats.values[i]; });
  }

  __device__ void store(Floats to, int count) const {
    if (!moves_whole(to, count)) {
      for (int i = 0; i < kLanes; ++i) {  // a constant bound keeps the lanes in registers
        if (i < count) to.set(i, lanes[i]);
      }
    } else if (to.bf16) {
      Aligned<std::uint32_t, kLanes / 2> words;
      for (int i = 0; i < kLanes; i += 2) words.values[i / 2] = to_bf16_pair(lanes[i], lanes[i + 1]);
      *static_cast<decltype(words)*>(to.data) = words;
    } else {
      Aligned<float, kLanes> floats;
      for (int i = 0; i < kLanes; ++i) floats.values[i] = lanes[i];
      *static_cast<decltype(floats)*>(to.data) = floats;
    }
  }

  friend __device__ GpuPack operator+(const GpuPack& a, const GpuPack& b) {
    return generate([&](int i) { return a.lanes[i] + b.lanes[i]; });
  }
  friend __device__ GpuPack operator-(const GpuPack& a, const GpuPack& b) {
    return generate([&](int i) { return a.lanes[i] - b.lanes[i]; });
  }
  friend __device__ GpuPack operator*(const GpuPack& a, const GpuPack& b) {
    return generate([&](int i) { return a.lanes[i] * b.lanes[i]; });
  }
  friend __device__ GpuPack operator/(const GpuPack& a, const GpuPack& b) {
    return generate([&](int i) { return a.lanes[i] / b.lanes[i]; });
  }
  friend __device__ GpuPack where_less(const GpuPack& a, const GpuPack& b, const GpuPack& then,
                                       const GpuPack& otherwise) {
    return generate([&](int i) { return a.lanes[i] < b.lanes[i] ? then.lanes[i] : otherwise.lanes[i]; });
  }
  friend __device__ GpuPack square_root(const GpuPack& x) {
    return generate([&](int i) { return sqrtf(x.lanes[i]); });
  }
  friend __device__ GpuPack exponential(const GpuPack& x) {
    return generate([&](int i) { return expf(x.lanes[i]); });
  }
};

using GpuLanes = kernels::Lanes<GpuPack>;

__device__ inline GpuLanes lanes_at(Count first, Count width) {
  return {first, static_cast<int>(kernels::smaller<Count>(width - first, kLanes))};
}

/// Every thread of a block of whole warps calls it, and all get the same result.
template <class Combine>
__device__ float reduce_block(float value, Combine combine) {
  for (int distance = kWarpThreads / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(0xFFFFFFFFU, value, distance));
  }
  if (blockDim.x == kWarpThreads) return value;
  __shared__ float of_warp[kBlockThreads / kWarpThreads];
  if (threadIdx.x % kWarpThreads == 0) of_warp[threadIdx.x / kWarpThreads] = value;
  __syncthreads();
  value = of_warp[0];
  for (unsigned warp = 1; warp < blockDim.x / kWarpThreads; ++warp) value = combine(value, of_warp[warp]);
  __syncthreads();  // the next reduction writes of_warp again
  return value;
}

struct BlockTeam {
  [[nodiscard]] static __device__ bool leads() { return threadIdx.x == 0; }

  template <class Visit>
  static __device__ void each(Count width, Visit visit) {
    for (Count first = Count{threadIdx.x} * kLanes; first < width; first += Count{blockDim.x} * kLanes) {
      visit(lanes_at(first, width));
    }
  }

  template <class Term, class Combine>
  static __device__ float reduce(Count width, Term term, float identity, Combine combine) {
    float result = identity;
    each(width, [&](GpuLanes lanes) {
      const GpuPack values = lanes.counted(term(lanes), identity);
      for (const float value : values.lanes) result = combine(result, value);
    });
    return reduce_block(result, combine);
  }

  template <class Term>
  static __device__ float sum(Count width, Term term) {
    return reduce(width, term, 0, [](float a, float b) { return a + b; });
  }

  template <class Term>
  static __device__ float maximum(Count width, Term term) {
    return reduce(width, term, kernels::kLowest, [](float a, float b) { return kernels::larger(a, b); });
  }
};

}  // namespace rankcast::cuda
