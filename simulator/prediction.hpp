// What the simulator finds. Figures are those of a steady step unless they name a phase.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "program/program.hpp"
#include "program/usage.hpp"

namespace rankcast {

struct LiveTensor {
  std::string name;
  Category category = Category::temporaries;
  Bytes bytes = 0;
};

/// The moment at which a rank has the most tensor bytes on its device.
struct PeakSnapshot {
  Section section = Section::forward;
  std::string operation;
  std::array<Bytes, kCategoryCount> by_category{};
  std::vector<LiveTensor> largest;
};

/// Peaks within one phase.
struct PhaseMemory {
  Bytes tensor = 0, allocated = 0, reserved = 0, device = 0;
  Bytes host = 0, pinned = 0, nvme = 0;  // host includes pinned, after rounding, and the process itself
  bool operator==(const PhaseMemory&) const = default;
};

/// The compute stream's step; the parts add up to it.
struct TimeSplit {
  Nanoseconds compute = 0;
  Nanoseconds exposed_communication = 0;
  Nanoseconds exposed_offload = 0;  // copies, file I/O and kernels on the host
  Nanoseconds idle = 0;             // waiting for the host thread, or for other ranks to arrive
  bool operator==(const TimeSplit&) const = default;
};

/// Total duration of one kind of operation, overlapped or not.
struct KindTime {
  std::string kind;  // a kernel's or a collective's name, or "transfer"
  Count calls = 0;
  Nanoseconds time = 0;
};

struct Span {
  Stream stream = Stream::compute;
  OpKind kind = OpKind::kernel;
  std::string name;
  Nanoseconds start = 0, end = 0;  // from the start of the step
  bool critical = false;
  Count operations = 1;  // more where short neighbours have been merged, under the name of the longest
};

struct MemorySample {
  Nanoseconds time = 0;
  std::array<Bytes, kCategoryCount> by_category{};
  Bytes reserved = 0;
};

struct Timeline {
  std::vector<Span> spans;
  std::vector<MemorySample> memory;
};

struct RankPrediction {
  Rank simulated_rank = 0;
  std::vector<Rank> ids;
  RankUsage usage;
  std::array<PhaseMemory, kPhaseCount> phases{};
  PeakSnapshot peak;
  Count allocator_retries = 0;
  TimeSplit time;
  std::array<Nanoseconds, 3> section_time{};  // forward, backward, optimizer step
  std::vector<KindTime> by_kind;
  Timeline timeline;  // only if asked for
};

/// The node that needs the most.
struct NodePrediction {
  std::array<Bytes, kPhaseCount> host{}, pinned{}, nvme{};
  Bytes nvme_written_in_step = 0;
};

/// The first allocation that fails. Beyond the device, `in_use` and `capacity` are those of the rank's node.
struct OutOfMemory {
  Phase phase = Phase::load;
  Section section = Section::setup;
  Tier tier = Tier::device;
  Rank rank = 0;
  std::string tensor;
  Bytes requested = 0, in_use = 0, capacity = 0;
};

/// A job that does not fit still gets every figure, as if memory were large enough.
struct Prediction {
  std::optional<OutOfMemory> failure;
  Nanoseconds step_time = 0;
  std::vector<RankPrediction> ranks;
  std::size_t worst_rank = 0;  // index into `ranks`, by device memory
  NodePrediction node;
  std::vector<std::string> warnings;
};

}  // namespace rankcast
