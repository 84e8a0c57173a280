// The Trace Event format, which Perfetto and chrome://tracing open.
#pragma once

#include <span>
#include <string>

#include "simulator/prediction.hpp"

namespace rankcast {

struct TracedRank {
  std::string name;  // "predicted rank 3"
  const Timeline* timeline = nullptr;
};

/// A process for each rank, a thread for each stream, and counters of memory. Perfetto cannot open traces of any size,
/// so later ranks are left out once there are two million events; the trace's `ranks_left_out` says how many.
/// Its `operations_merged` counts the operations that share the event of a neighbour.
std::string to_trace(std::span<const TracedRank> ranks);

}  // namespace rankcast
