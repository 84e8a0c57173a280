#pragma once

#include "base/value.hpp"
#include "simulator/prediction.hpp"

namespace rankcast {

/// What assets/timeline.js draws: the worst rank's streams and memory and, for a pipeline, the compute streams of other
/// ranks. Neighbouring operations are merged until the size no longer depends on the job's.
Value timeline_data(const Prediction& prediction, bool pipelined);

}  // namespace rankcast
