// What a job's schedule and layout imply for its other keys.
#pragma once

#include "model/resolution/settings.hpp"

namespace rankcast {

/// Chooses a framework that has the job's schedule, where DeepSpeed has not.
void assume_pipeline_framework(Settings& settings);
/// Sets vpp, drops the keys that would have no effect, and warns of what the framework's release lacks.
void assume_pipeline(Settings& settings);

}  // namespace rankcast
