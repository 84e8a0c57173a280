#pragma once

#include <array>
#include <bit>
#include <cstdint>

#include "base/units.hpp"

namespace rankcast {

/// PyTorch's cache of page-locked host memory: a request is rounded up to a power of two, and a freed block is kept for
/// the next request of its size class.
class PinnedCache {
 public:
  /// `bytes` is above 0.
  void allocate(Bytes bytes) {
    Count& spare = spare_[size_class(bytes)];
    if (spare > 0) {
      --spare;
    } else {
      held_ += block_size(bytes);
    }
  }
  void free(Bytes bytes) { ++spare_[size_class(bytes)]; }

  [[nodiscard]] Bytes held() const { return held_; }
  static Bytes block_size(Bytes bytes) { return Bytes{1} << size_class(bytes); }

 private:
  static std::size_t size_class(Bytes bytes) { return std::bit_width(static_cast<std::uint64_t>(bytes - 1)); }

  std::array<Count, 64> spare_{};
  Bytes held_ = 0;
};

}  // namespace rankcast
