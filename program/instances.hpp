#pragma once

#include <cstdint>
#include <vector>

#include "program/program.hpp"

namespace rankcast {

/// Numbers the instances of a program's buffers: one of each, or one for each slot where it is per micro-batch.
class BufferInstances {
 public:
  explicit BufferInstances(const Program& program) {
    first_.reserve(program.buffers.size() + 1);
    first_.push_back(0);
    for (const Buffer& buffer : program.buffers) {
      first_.push_back(first_.back() + (buffer.per_micro_batch ? program.slot_count : 1));
    }
  }

  [[nodiscard]] std::size_t size() const { return static_cast<std::size_t>(first_.back()); }
  [[nodiscard]] std::int32_t count_of(BufferId buffer) const { return first_[buffer + 1] - first_[buffer]; }
  [[nodiscard]] std::int32_t index(BufferId buffer, std::int32_t slot) const {
    return first_[buffer] + (count_of(buffer) > 1 ? slot : 0);
  }

 private:
  std::vector<std::int32_t> first_;
};

}  // namespace rankcast
