#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "base/named.hpp"
#include "base/units.hpp"

namespace rankcast {

enum class DType : std::uint8_t { fp32, bf16, fp16, fp8, fp64, int64, int32, uint8 };

constexpr Bytes size_of(DType dtype) {
  constexpr std::array<Bytes, 8> kSizes{4, 2, 2, 1, 8, 8, 4, 1};
  return kSizes[static_cast<std::size_t>(dtype)];
}

constexpr auto names_of(DType) {
  using enum DType;
  return std::to_array<Named<DType>>({{fp32, "fp32"},
                                      {bf16, "bf16"},
                                      {fp16, "fp16"},
                                      {fp8, "fp8"},
                                      {fp64, "fp64"},
                                      {int64, "int64"},
                                      {int32, "int32"},
                                      {uint8, "uint8"}});
}

}  // namespace rankcast
