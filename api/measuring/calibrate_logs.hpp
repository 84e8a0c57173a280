// rankcast calibrate --import: makes a profile from the logs of other programs.
#pragma once

#include <optional>

#include "api/measuring/calibrate.hpp"

namespace rankcast {

/// Without a base, the profile rests on the GPU that the logs name.
Calibration calibrate_from_logs(const CalibrationRequest& request, const PartSet& parts, std::optional<Machine> base);

}  // namespace rankcast
