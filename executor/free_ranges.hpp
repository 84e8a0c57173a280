#pragma once

#include <map>
#include <set>
#include <utility>

#include "base/units.hpp"

namespace rankcast {

/// Hands out ranges of an endless address space: the smallest hole that fits, or else the end.
class FreeRanges {
 public:
  [[nodiscard]] Bytes take(Bytes length);
  void give_back(Bytes offset, Bytes length);

 private:
  void add_hole(Bytes offset, Bytes length);
  Bytes remove_hole(Bytes offset);

  std::map<Bytes, Bytes> length_at_;
  std::set<std::pair<Bytes, Bytes>> by_length_;  // length, offset
  Bytes end_ = 0;
};

}  // namespace rankcast
