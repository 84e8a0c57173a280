// The step times of training runs as a least-squares problem. A point holds the logarithm of a factor on each constant.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "calibrate/least_squares.hpp"
#include "calibrate/run_fit.hpp"
#include "simulator/runtime_profile.hpp"

namespace rankcast {

/// A part of a machine that may be far from what its profile says.
enum class Suspect : std::uint8_t { none, host, matmul, gpu_link, network, cpu_adam, nvme };

struct Tunable {
  std::string_view key;
  double RuntimeProfile::* host_cost = nullptr;  // null for a machine's figure
  Suspect suspect = Suspect::none;
  double stiffness = 0;        // the relative error of one run that weighs as much as a factor of e
  double least = 0, most = 0;  // what real machines have; for a host cost, as factors on the profile's
};

using RunPoint = std::vector<double>;

struct RunSolution {
  RunPoint point;
  std::vector<double> residuals;            // by run: the logarithm of predicted over measured time
  std::vector<std::vector<double>> slopes;  // of each residual, at or near the point
};

class RunProblem {
 public:
  /// Where the runs are on several machines, only the constants that all share are unknown.
  explicit RunProblem(std::span<const TimedRun> runs);

  [[nodiscard]] std::span<const Tunable> tunables() const { return tunables_; }
  /// Each is held near the profile's value, and within what real machines have.
  [[nodiscard]] const std::vector<Unknown>& unknowns() const { return unknowns_; }
  /// On the machine of the first run.
  [[nodiscard]] double stated_value(std::size_t index) const { return stated_[index]; }

  /// For each point, the residuals of all runs.
  [[nodiscard]] std::vector<std::vector<double>> residuals_at(std::span<const RunPoint> points) const;
  /// Descends from the priors of `unknowns`, and never ends worse than it began.
  [[nodiscard]] RunSolution descend(std::span<const Unknown> unknowns) const;
  /// Each run's residual under constants fitted to the other sources; empty if there are none.
  [[nodiscard]] std::vector<double> held_out_residuals(std::span<const Unknown> unknowns,
                                                       const RunSolution& solution) const;

 private:
  void add_slopes(RunSolution& solution) const;
  [[nodiscard]] RunPoint solve_linearised(std::span<const Unknown> unknowns, const RunSolution& centre,
                                          std::optional<std::size_t> without_source) const;

  std::span<const TimedRun> runs_;
  std::vector<Tunable> tunables_;
  std::vector<Unknown> unknowns_;
  std::vector<double> stated_;
};

}  // namespace rankcast
