// A kernel with everything that the program left open settled: where its tensors lie, and how large they are.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/dtype.hpp"
#include "program/kernel.hpp"

namespace rankcast {

/// Consecutive elements in memory, aligned to their type and no further. An absent operand has no `data`; one that is
/// merely empty has.
struct Tensor {
  void* data = nullptr;
  DType dtype = DType::fp32;
  Count elements = 0;

  explicit operator bool() const { return data != nullptr; }
  [[nodiscard]] Bytes bytes() const { return elements * size_of(dtype); }
  template <class T>
  [[nodiscard]] T* as() const {
    return static_cast<T*>(data);
  }
  [[nodiscard]] Tensor slice(Count first, Count count) const {
    return {as<std::byte>() + first * size_of(dtype), dtype, count};
  }
};

struct LaunchContext {
  std::uint64_t seed = 0;
  Count step = 0;       // from 0; the optimizer's bias correction uses step + 1
  Count data_step = 0;  // the step whose samples DrawTokens draws: `step`, unless a batch is being repeated
  Count micro_batch = 0;
};

struct Launch {
  Kernel kernel;                 // every Extent is a constant, which may be 0
  std::vector<Tensor> operands;  // in the order that program/kernel.hpp lists
  LaunchContext context;
  std::vector<Count> expert_rows;  // for GroupedMatmul: the rows of each of its groups

  /// Absent where it was left off the end.
  [[nodiscard]] Tensor operand(std::size_t index) const { return index < operands.size() ? operands[index] : Tensor{}; }
};

}  // namespace rankcast
