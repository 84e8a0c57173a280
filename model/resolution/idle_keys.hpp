// Keys that are set and change nothing in their job.
#pragma once

#include "model/resolution/settings.hpp"
#include "model/scenario.hpp"

namespace rankcast {

void warn_of_idle_keys(const Scenario& scenario, Settings& settings);

}  // namespace rankcast
