#include "lowering/schedule.hpp"

#include <algorithm>
#include <utility>

namespace rankcast {
namespace {

/// Micro-batches go through the chunks in rounds of `pp`, so that every stage has work on each chunk.
std::vector<ScheduledPass> passes_in_order(const Scenario& scenario, Direction direction) {
  std::vector<ScheduledPass> passes;
  for (Count round = 0; round < scenario.grad_accum; round += scenario.pp) {
    for (Count turn = 0; turn < scenario.vpp; ++turn) {
      const Count chunk = direction == Direction::forward ? turn : scenario.vpp - 1 - turn;
      for (Count micro_batch = round; micro_batch < std::min(round + scenario.pp, scenario.grad_accum); ++micro_batch) {
        passes.push_back({direction, static_cast<std::int32_t>(chunk), static_cast<std::int32_t>(micro_batch)});
      }
    }
  }
  return passes;
}

Count warm_up_passes(const Scenario& scenario, Rank stage) {
  const Count later_stages = scenario.pp - stage - 1;
  return scenario.vpp == 1 ? later_stages : 2 * later_stages + (scenario.vpp - 1) * scenario.pp;
}

void assign_slots(std::vector<ScheduledPass>& passes, Count chunks) {
  std::vector<std::vector<std::int32_t>> occupants(chunks);
  for (ScheduledPass& pass : passes) {
    std::vector<std::int32_t>& slots = occupants[pass.chunk];
    const bool forward = pass.direction == Direction::forward;
    pass.slot = static_cast<std::int32_t>(std::ranges::find(slots, forward ? kNone : pass.micro_batch) - slots.begin());
    if (std::cmp_equal(pass.slot, slots.size())) slots.push_back(kNone);
    slots[pass.slot] = forward ? pass.micro_batch : kNone;
  }
}

}  // namespace

std::vector<ScheduledPass> schedule_step(const Scenario& scenario, Rank stage) {
  const std::vector<ScheduledPass> forwards = passes_in_order(scenario, Direction::forward);
  const std::vector<ScheduledPass> backwards = passes_in_order(scenario, Direction::backward);
  const auto total = std::ssize(forwards);
  const Count warm_up = std::min<Count>(warm_up_passes(scenario, stage), total);

  std::vector<ScheduledPass> passes(forwards.begin(), forwards.begin() + warm_up);
  for (Count index = 0; index < total; ++index) {
    if (warm_up + index < total) passes.push_back(forwards[warm_up + index]);
    passes.push_back(backwards[index]);
  }
  assign_slots(passes, scenario.vpp);
  return passes;
}

}  // namespace rankcast
