// The CPU's Pack and team (device.hpp), on the compiler's vector types: the same text becomes SSE, AVX2 or NEON.
#pragma once

#include <array>
#include <cmath>

#include "executor/kernels/device.hpp"

namespace rankcast::kernels {

/// Kept out of line, so that the loops over whole packs stay small.
void load_partial(Floats from, int count, float* lanes);
void store_partial(const float* lanes, int count, Floats to);

struct CpuPack {
  using Vector = float __attribute__((vector_size(4 * kLanes)));
  using Words = std::uint32_t __attribute__((vector_size(4 * kLanes)));
  using Halves = std::uint16_t __attribute__((vector_size(2 * kLanes)));
  Vector v;

  CpuPack() = default;
  /// A shuffle, because GCC 12 fills a vector that is wider than the default target's one lane at a time.
  CpuPack(float value) {
    using Quarter = float __attribute__((vector_size(16)));
    const Quarter seed{value};
    v = __builtin_shufflevector(seed, seed, 0, 0, 0, 0, 0, 0, 0, 0);
  }
  CpuPack(const Vector& values) : v(values) {}

  static CpuPack indices() { return Vector{0, 1, 2, 3, 4, 5, 6, 7}; }

  static CpuPack load(Floats from, int count) {
    Vector values;
    if (count < kLanes) {
      std::array<float, kLanes> lanes;
      load_partial(from, count, lanes.data());
      memcpy(&values, lanes.data(), sizeof values);
    } else if (from.bf16) {
      Halves halves;
      memcpy(&halves, from.data, sizeof halves);
      values = reinterpret_cast<Vector>(__builtin_convertvector(halves, Words) << 16U);
    } else {
      memcpy(&values, from.data, sizeof values);
    }
    return values;
  }

  void store(Floats to, int count) const {
    if (count < kLanes) {
      store_partial(same_bits<std::array<float, kLanes>>(v).data(), count, to);
    } else if (to.bf16) {
      const auto bits = reinterpret_cast<Words>(v);
      const Words rounded = (bits + 0x7FFFU + ((bits >> 16U) & 1U)) >> 16U;
      const auto halves = __builtin_convertvector(v <= INFINITY ? rounded : Words{} + 0x7FC0U, Halves);
      memcpy(to.data, &halves, sizeof halves);
    } else {
      memcpy(to.data, &v, sizeof v);
    }
  }

  [[nodiscard]] float sum() const { return ((v[0] + v[4]) + (v[1] + v[5])) + ((v[2] + v[6]) + (v[3] + v[7])); }
  [[nodiscard]] float maximum() const {
    return larger(larger(larger(v[0], v[4]), larger(v[1], v[5])), larger(larger(v[2], v[6]), larger(v[3], v[7])));
  }

  friend CpuPack operator+(const CpuPack& a, const CpuPack& b) { return a.v + b.v; }
  friend CpuPack operator-(const CpuPack& a, const CpuPack& b) { return a.v - b.v; }
  friend CpuPack operator*(const CpuPack& a, const CpuPack& b) { return a.v * b.v; }
  friend CpuPack operator/(const CpuPack& a, const CpuPack& b) { return a.v / b.v; }
  friend CpuPack where_less(const CpuPack& a, const CpuPack& b, const CpuPack& then, const CpuPack& otherwise) {
    return a.v < b.v ? then.v : otherwise.v;
  }

  friend CpuPack square_root(const CpuPack& x) {
    auto lanes = same_bits<std::array<float, kLanes>>(x.v);
    for (float& lane : lanes) lane = std::sqrt(lane);
    return same_bits<CpuPack>(lanes);
  }

  /// 2^n e^r with |r| <= ln(2) / 2, to 3e-7 relative. Zero below kLeast, since denormals make matmuls crawl.
  friend CpuPack exponential(const CpuPack& x) {
    constexpr float kLeast = -80, kMost = 88;
    constexpr float kRounder = 0x1.8p23F;  // adding it leaves the nearest integer in the low bits
    const Vector bounded = where_less(kMost, x, kMost, x).v;
    const Vector shifted = bounded * 1.44269504F + kRounder;
    const Vector n = shifted - kRounder;
    const Vector r = bounded - n * 0.693359375F + n * 2.12194440e-4F;  // ln(2) in two parts, the first exact
    const Vector r2 = r * r;  // Taylor's series in pairs of terms, which do not wait for one another
    const Vector series =
        (1 + r) + r2 * ((0.5F + r * (1.0F / 6)) + r2 * ((1.0F / 24 + r * (1.0F / 120)) + r2 * (1.0F / 720)));
    const auto power = reinterpret_cast<Vector>((reinterpret_cast<Words>(shifted) + 127U) << 23U);
    return where_less(x, kLeast, 0, series * power);
  }
};

using CpuLanes = Lanes<CpuPack>;

template <class Visit>
void for_each_pack(Count begin, Count end, Visit visit) {
  for (; begin + kLanes <= end; begin += kLanes) visit(CpuLanes{begin, kLanes});
  if (begin < end) visit(CpuLanes{begin, static_cast<int>((end - begin) & (kLanes - 1))});
}

/// One thread has a row to itself.
struct CpuTeam {
  [[nodiscard]] static bool leads() { return true; }

  template <class Visit>
  static void each(Count width, Visit visit) {
    for_each_pack(0, width, visit);
  }

  template <class Term>
  static float sum(Count width, Term term) {
    CpuPack total = 0;
    each(width, [&](CpuLanes lanes) { total = total + lanes.counted(term(lanes), 0); });
    return total.sum();
  }

  template <class Term>
  static float maximum(Count width, Term term) {
    CpuPack top = kLowest;
    each(width, [&](CpuLanes lanes) {
      const CpuPack values = lanes.counted(term(lanes), kLowest);
      top = where_less(top, values, values, top);
    });
    return top.maximum();
  }
};

}  // namespace rankcast::kernels
