// What a worker is asked to train, and the raw samples that each rank returns. Judging them is the caller's job.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "base/value.hpp"
#include "program/usage.hpp"

namespace rankcast {

struct TrainingOptions {
  Count steps = 10;  // the first step included
  std::uint64_t seed = 0;
  bool repeat_batch = false;  // every step trains on the first step's samples
  bool time_operations = false;
  std::string dump_path;  // a safetensors file for the final weights and the tokens; empty: none
};

struct TimedOperation {
  Stream stream = Stream::compute;
  OpKind op_kind = OpKind::kernel;
  std::string name;
  Nanoseconds start = 0, end = 0;  // from the start of the step
};

struct KindSample {
  std::string kind;  // a kernel's or a collective's name, or "transfer"
  Count calls = 0;
  Nanoseconds time = 0;
};

struct StepSample {
  double loss = 0;  // this rank's share: the sum over ranks is the global batch's mean
  Nanoseconds time = 0;
  std::array<Nanoseconds, 3> section_time{};  // forward, backward, optimizer step
  std::vector<KindSample> by_kind;            // only with time_operations
};

/// How many of a rank's tokens chose each expert, in one layer and micro-batch.
struct RoutedTokens {
  ModuleId module = kNone;
  Count micro_batch = 0;
  std::vector<Count> tokens;
};

/// What the latest step did.
struct StepRecord {
  RankUsage usage;
  std::vector<std::vector<Count>> counts;  // the run-time counts that the host read, in order
  std::vector<RoutedTokens> expert_loads;
  std::vector<TimedOperation> operations;  // only with time_operations
};

/// Peaks over the whole job, of the memory that ProcessMemory counts: on the CPU backend, host tiers too.
struct ProcessPeaks {
  Bytes process = 0;   // from the operating system or the driver
  Bytes baseline = 0;  // the same before the first tensor
  Bytes tensors = 0;   // in host order
  Bytes pending = 0;   // what releases that still waited for their streams added to that
};

struct RankMeasurement {
  Rank rank = 0;
  std::vector<StepSample> steps;
  StepRecord last_step;
  ProcessPeaks peaks;
};

Value to_value(const TrainingOptions& options);
TrainingOptions training_options_from(const Value& value);
Value to_value(const RankMeasurement& measurement);
RankMeasurement rank_measurement_from(const Value& value);

/// "matmul", "all_gather" or "transfer", for an operation that takes time on a stream.
std::string_view kind_name(const Program& program, const Op& op);

}  // namespace rankcast
