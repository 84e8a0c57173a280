#pragma once

#include <cstdint>

namespace rankcast {

using Count = std::int64_t;
using Bytes = std::int64_t;
using Nanoseconds = std::int64_t;

inline constexpr Bytes kKiB = 1024;
inline constexpr Bytes kMiB = 1024 * kKiB;
inline constexpr Bytes kGiB = 1024 * kMiB;

constexpr Count ceil_div(Count value, Count divisor) { return (value + divisor - 1) / divisor; }
constexpr Count round_up(Count value, Count multiple) { return ceil_div(value, multiple) * multiple; }
constexpr double to_seconds(Nanoseconds time) { return static_cast<double>(time) * 1e-9; }

}  // namespace rankcast
