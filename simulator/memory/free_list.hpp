// The free blocks of one pool in order of size, then address. A pipeline leaves thousands of them, so they are kept in
// bins of like size: four to each power of two.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <vector>

#include "base/units.hpp"

namespace rankcast {

class FreeList {
 public:
  struct Entry {
    Bytes size = 0, address = 0;
    std::int32_t block = 0;
  };

  /// The bins are finest over the 16 powers of two from `usual_least` on.
  explicit FreeList(Bytes usual_least) : first_step_(step_of(usual_least)) {}

  void insert(const Entry& entry) {
    const std::size_t index = bin_of(entry.size);
    Bin& bin = bins_[index];
    if (bin.empty() || bin.back().size > entry.size) {
      bin.push_back(entry);
    } else {
      bin.insert(first_below(bin, entry.size, entry.address), entry);
    }
    filled_ |= std::uint64_t{1} << index;
  }

  void erase(Bytes size, Bytes address) {
    const std::size_t index = bin_of(size);
    Bin& bin = bins_[index];
    if (bin.back().address == address) {
      bin.pop_back();
    } else {
      bin.erase(std::prev(first_below(bin, size, address)));
    }
    if (bin.empty()) filled_ &= ~(std::uint64_t{1} << index);
  }

  /// The first entry that is not below (size, address), or null. Valid until the next change.
  [[nodiscard]] const Entry* first_from(Bytes size, Bytes address = 0) const {
    const std::size_t index = bin_of(size);
    const Bin& bin = bins_[index];
    if (const auto below = first_below(bin, size, address); below != bin.begin()) return &*std::prev(below);
    const std::uint64_t larger = filled_ & (~std::uint64_t{1} << index);
    return larger == 0 ? nullptr : &bins_[std::countr_zero(larger)].back();
  }

  [[nodiscard]] std::vector<Entry> entries() const {
    std::vector<Entry> all;
    for (const Bin& bin : bins_) all.insert(all.end(), bin.begin(), bin.end());
    return all;
  }

 private:
  using Bin = std::vector<Entry>;  // in falling order, as the least entry is the one that is taken and given back
  static constexpr int kBins = 64;

  /// The position of the leading bit and the two bits after it. `size` is at least 4.
  static int step_of(Bytes size) {
    const int shift = static_cast<int>(std::bit_width(static_cast<std::uint64_t>(size))) - 3;
    return 4 * shift + static_cast<int>(size >> shift);
  }
  [[nodiscard]] std::size_t bin_of(Bytes size) const { return std::clamp(step_of(size) - first_step_, 0, kBins - 1); }

  static Bin::const_iterator first_below(const Bin& bin, Bytes size, Bytes address) {
    const auto not_below = [&](const Entry& entry) {
      return entry.size != size ? entry.size > size : entry.address >= address;
    };
    if (bin.empty() || not_below(bin.back())) return bin.end();
    if (bin.size() == 1 || not_below(bin.end()[-2])) return std::prev(bin.end());
    return std::ranges::partition_point(bin, not_below);
  }

  int first_step_;
  std::uint64_t filled_ = 0;  // a bit for each bin
  std::array<Bin, kBins> bins_;
};

}  // namespace rankcast
