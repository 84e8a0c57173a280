// Where a recorded script and the lowering of its scenario differ.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "api/planning/priced_job.hpp"

namespace rankcast {

struct FigurePair {
  enum class Unit : std::uint8_t { bytes, seconds, calls };

  std::string name;
  Unit unit = Unit::bytes;
  double recorded = 0, lowered = 0;
};

constexpr auto names_of(FigurePair::Unit) {
  using enum FigurePair::Unit;
  return std::to_array<Named<FigurePair::Unit>>({{bytes, "bytes"}, {seconds, "seconds"}, {calls, "calls"}});
}

/// All but `totals` are of each job's fullest rank, and hold only what differs enough to matter, the most first.
struct JobDifference {
  std::vector<FigurePair> totals;
  std::vector<FigurePair> categories, modules;  // tensors at the peak
  std::vector<FigurePair> time, collectives;
};

/// Modules are compared where `lowered` was simulated with SimulationOptions::by_module.
JobDifference difference(const PricedJob& recorded, const PricedJob& lowered);

}  // namespace rankcast
