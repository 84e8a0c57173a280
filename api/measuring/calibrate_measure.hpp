// The measuring side of rankcast calibrate.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "api/measuring/calibrate.hpp"
#include "calibrate/measured.hpp"

namespace rankcast {

struct MeasuringOutcome {
  std::vector<ProbeRun> runs;
  std::string failure;  // why measuring ended early

  [[nodiscard]] bool has_results() const;
};

/// Throws only InputError; other failures are part of the outcome.
MeasuringOutcome measure_machine(const CalibrationRequest& request, const PartSet& parts,
                                 const std::optional<Machine>& base);

Calibration calibration_from(const MeasuringOutcome& outcome, std::optional<Machine> base, const PartSet& parts);

}  // namespace rankcast
