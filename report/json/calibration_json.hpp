#pragma once

#include "api/measuring/calibrate.hpp"

namespace rankcast {

Value to_value(const Calibration& calibration);

}  // namespace rankcast
