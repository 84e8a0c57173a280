#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <utility>

#include "executor/kernels/device.hpp"
#include "executor/launch.hpp"

namespace rankcast::kernels {

/// A kernel's operands, by their place in program/kernel.hpp. Asking for one that is absent, of the wrong type or
/// smaller than `elements` throws std::invalid_argument, so that a wrong program fails before it writes out of bounds.
class Arguments {
 public:
  explicit Arguments(const Launch& launch) : launch_(launch) {}

  [[nodiscard]] const LaunchContext& context() const { return launch_.context; }
  [[nodiscard]] const std::vector<Count>& expert_rows() const { return launch_.expert_rows; }
  [[nodiscard]] Count elements(std::size_t index) const;
  [[nodiscard]] Count rows(std::size_t index, Count width) const;
  [[nodiscard]] bool holds_integers(std::size_t index) const;

  [[nodiscard]] Floats floats(std::size_t index, Count elements) const;
  [[nodiscard]] Floats optional_floats(std::size_t index, Count elements) const;
  /// For moving values unchanged: int32 passes as fp32.
  [[nodiscard]] Floats bits(std::size_t index, Count elements) const;
  [[nodiscard]] std::int32_t* integers(std::size_t index, Count elements) const;
  [[nodiscard]] std::int32_t* optional_integers(std::size_t index, Count elements) const;

  void require(bool condition, std::string_view problem) const;

 private:
  [[nodiscard]] const Tensor& tensor(std::size_t index, Count elements) const;

  const Launch& launch_;
};

/// Divides the device's scratch memory into arrays of 4-byte elements.
template <class T, class Device, class... Counts>
std::array<T*, sizeof...(Counts)> scratch_arrays(Device& device, Counts... elements) {
  static_assert(sizeof(T) == 4);
  constexpr Count kAlignment = 64;  // 256 bytes, as cuBLAS likes its operands
  T* next = static_cast<T*>(device.scratch(4 * (round_up(elements, kAlignment) + ...)));
  return {std::exchange(next, next + round_up(elements, kAlignment))...};
}

}  // namespace rankcast::kernels
