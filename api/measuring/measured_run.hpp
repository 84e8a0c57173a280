// What one run of a job measured, whoever ran it: the executor, the PyTorch worker, or a user. Any figure may be
// missing.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/value.hpp"
#include "program/usage.hpp"

namespace rankcast {

/// In bytes. They are real numbers because tables give them in GiB.
struct MeasuredPeaks {
  std::optional<double> tensor, allocated, reserved, device, host, pinned;
};

struct MeasuredKind {
  std::string kind;  // a kernel's or a collective's name, or "transfer"
  Count calls = 0;
  double seconds = 0;
};

/// The parts of a step, in the order of RankPrediction::section_time.
inline constexpr std::array<std::string_view, 3> kStepParts{"forward", "backward", "optimizer"};

struct MeasuredRank {
  Count rank = 0;
  std::optional<RankUsage> usage;  // only the executor counts it
  MeasuredPeaks peaks;
  std::array<std::optional<double>, kStepParts.size()> part_seconds;
  std::vector<MeasuredKind> operations;
  std::vector<std::vector<Count>> counts;  // the run-time counts that the host read, in order
};

struct MeasuredRun {
  std::optional<double> step_seconds;  // the median of `steps`, where there are any
  std::vector<double> steps;           // after warm-up
  bool fake_group = false;             // one rank ran alone, on PyTorch's fake process group
  MeasuredPeaks worst;                 // over the ranks, where a table gives no more
  std::vector<MeasuredRank> ranks;

  [[nodiscard]] const MeasuredRank* find_rank(Count rank) const;
};

/// From a document of `run --json`, of rankcast.probe or of the PyTorch worker. Throws std::runtime_error or
/// std::out_of_range where a figure is of the wrong kind.
MeasuredRun measured_run_from(const Value& document);

}  // namespace rankcast
