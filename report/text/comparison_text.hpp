// Scenarios side by side.
#pragma once

#include <string>

#include "api/planning/compare.hpp"
#include "report/text/style.hpp"

namespace rankcast {

std::string render_comparison(const Comparison& comparison, const Style& style);

}  // namespace rankcast
