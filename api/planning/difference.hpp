// Where a recorded script and the lowering of its scenario differ.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "api/planning/priced_job.hpp"

namespace rankcast {

struct ComparedFigure {
  enum class Unit : std::uint8_t { bytes, seconds, calls };

  std::string name;
  Unit unit = Unit::bytes;
  double recorded = 0, lowered = 0;
};

constexpr auto names_of(ComparedFigure::Unit) {
  using enum ComparedFigure::Unit;
  return std::to_array<Named<ComparedFigure::Unit>>({{bytes, "bytes"}, {seconds, "seconds"}, {calls, "calls"}});
}

/// All but `totals` are of each job's fullest rank, and hold only what differs enough to matter, the most first.
struct JobDifference {
  std::vector<ComparedFigure> totals;
  std::vector<ComparedFigure> categories, modules;  // tensors at the peak
  std::vector<ComparedFigure> time, collectives;
};

/// Modules are compared where `lowered` was simulated with SimulationOptions::by_module.
JobDifference difference(const PricedJob& recorded, const PricedJob& lowered);

}  // namespace rankcast
