#pragma once

#include <cstdint>

#include "base/module.hpp"
#include "base/units.hpp"

namespace rankcast {

// Indices into a Program's tables; kNone where absent.
using BufferId = std::int32_t;
using CountsId = std::int32_t;
using EventId = std::int32_t;
using GroupId = std::int32_t;
using BlockId = std::int32_t;

using StringId = std::int32_t;  // in Program::strings
inline constexpr StringId kNoString = 0;

using ParameterId = std::int32_t;  // in the model that was lowered
using Rank = std::int32_t;

/// A size: `scale` itself, or `scale` times the sum of counts that are known only at run time.
struct Extent {
  Count scale = 0;
  CountsId counts = kNone;

  constexpr Extent() = default;
  constexpr Extent(Count constant) : scale(constant) {}
  constexpr Extent(Count per_row, CountsId rows) : scale(per_row), counts(rows) {}
  constexpr Extent operator*(Count factor) const { return {scale * factor, counts}; }
  bool operator==(const Extent&) const = default;
};

}  // namespace rankcast
