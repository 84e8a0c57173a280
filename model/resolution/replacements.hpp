// Where the simulated job is not quite the one that was asked for.
#pragma once

#include "model/resolution/settings.hpp"
#include "model/scenario.hpp"

namespace rankcast {

void report_replacements(const Scenario& scenario, Settings& settings);

}  // namespace rankcast
