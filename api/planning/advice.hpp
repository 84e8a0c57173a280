// What a job that does not fit should change.
#pragma once

#include "api/planning/simulate.hpp"
#include "search/advice.hpp"

namespace rankcast {

/// `simulation` is that of `inputs` as they are.
search::Advice advise(const ScenarioInputs& inputs, const Simulation& simulation);

/// By key, how a real job makes the tip's changes.
Value where_to_set(const search::Tip& tip);

}  // namespace rankcast
