// Sets a prediction beside what was measured.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "api/measuring/measured_run.hpp"
#include "model/resolve.hpp"

namespace rankcast {

struct MeasuredScenario {
  std::string name;
  ResolvedScenario resolved;
  std::vector<MeasuredRun> runs;
};

struct ComparedFigure {
  std::string name;
  double predicted = 0, measured = 0;

  [[nodiscard]] double error() const { return predicted == measured ? 0 : predicted / measured - 1; }
};

struct ComparedRank {
  Count rank = 0;
  std::vector<ComparedFigure> counted;  // bytes and calls that follow from the program, and so must be equal
  std::vector<ComparedFigure> memory;   // peaks that rest on a model of PyTorch's allocator
  std::vector<ComparedFigure> host;     // a PyTorch process's own memory, which is shown and not judged
};

struct RunComparison {
  std::string name;
  ResolvedScenario resolved;
  std::optional<bool> predicted_to_fit;  // nothing where the job has no verdict
  bool fake_group = false;               // one rank ran alone, so neither side has any communication
  std::optional<ComparedFigure> step_time;
  std::vector<double> step_seconds;        // every measured step
  double noise = 0;                        // half the range of the runs' medians, or one run's spread; relative
  std::vector<ComparedFigure> parts;       // of rank 0's step
  std::vector<ComparedFigure> operations;  // rank 0's time by kind, the largest difference first
  std::vector<ComparedRank> ranks;

  /// Nothing where no such figure was measured.
  [[nodiscard]] std::optional<bool> counts_exact() const;
  /// The error of the largest size among all ranks' `memory`.
  [[nodiscard]] std::optional<double> memory_error() const;
  /// The same for allocated bytes alone, or on a CPU, which has no such level, for tensor bytes.
  [[nodiscard]] std::optional<double> allocated_error() const;
};

/// Times are predicted from the machine's profile alone. Only the bytes of a dropless MoE use a run's token counts.
RunComparison compare_with_runs(const MeasuredScenario& measured);

}  // namespace rankcast
