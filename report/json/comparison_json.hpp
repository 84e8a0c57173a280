#pragma once

#include "api/planning/compare.hpp"

namespace rankcast {

Value to_value(const Comparison& comparison);
/// One flat object for each scenario.
Value comparison_rows(const Comparison& comparison);
/// A job's main keys and figures, flat.
Value simulation_row(const Simulation& simulation);

}  // namespace rankcast
