// The order in which a rank runs the passes of one step.
#pragma once

#include <cstdint>
#include <vector>

#include "model/scenario.hpp"
#include "program/kernel.hpp"

namespace rankcast {

struct ScheduledPass {
  Direction direction = Direction::forward;
  std::int32_t chunk = 0;
  std::int32_t micro_batch = 0;
  std::int32_t slot = 0;  // the lowest that no other micro-batch in flight through this chunk has
};

/// 1F1B, interleaved where vpp > 1. Without a pipeline that is plain gradient accumulation.
std::vector<ScheduledPass> schedule_step(const Scenario& scenario, Rank stage);

}  // namespace rankcast
