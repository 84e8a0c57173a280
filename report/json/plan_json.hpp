#pragma once

#include "api/planning/plan.hpp"

namespace rankcast {

Value to_value(const PlanReport& report);
/// One flat object for each plan.
Value plan_rows(const PlanReport& report);

}  // namespace rankcast
