// The memory of an engine that generates RL's samples on the GPUs that train. Its time is not modelled.
#pragma once

#include "lowering/compose.hpp"

namespace rankcast {

/// An engine that never sleeps takes its share for good.
void start_generation_engine(Lowering& lowering);
/// At the start of a step. One that sleeps takes its share, and gives it back.
void generate_samples(Lowering& lowering);

}  // namespace rankcast
