// Predictions beside measurements.
#pragma once

#include <string>

#include "api/measuring/validate.hpp"
#include "report/text/style.hpp"

namespace rankcast {

/// A line for each scenario, then the one that is furthest off in detail.
std::string render_validation(const Validation& validation, const Style& style);

}  // namespace rankcast
