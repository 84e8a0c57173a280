// What is in a rank's device memory during the steady step, found by replaying the step's tensors alone.
#pragma once

#include <span>
#include <vector>

#include "simulator/memory/walk.hpp"

namespace rankcast {

/// A finished walk and what it was given.
struct WalkedStep {
  const Program& program;
  const MemoryRules& rules;
  const RankMemory& memory;
  const RecordedCounts& record;
};

PeakSnapshot snapshot_peak(const WalkedStep& step, bool by_module);

/// At most about `most` samples; each is the fullest moment of its share of the step.
std::vector<MemorySample> sample_memory(const WalkedStep& step, std::span<const HostMark> marks, std::size_t most);

}  // namespace rankcast
