// rankcast calibrate --from-runs: lets measured training runs sharpen a profile.
#pragma once

#include "api/measuring/calibrate.hpp"

namespace rankcast {

Calibration calibrate_from_runs(const CalibrationRequest& request);

}  // namespace rankcast
