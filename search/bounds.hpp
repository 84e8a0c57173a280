// Lower bounds on what the simulator will find. They decide only what need not be simulated, and are never shown.
//
// The trace of a pass (pass_figures.hpp) gives each virtual stage of the PipelineLayout its times and what it saves.
// The schedule's actions say when each pass can run and how many micro-batches are in flight, and the specs what is
// resident (policy_floor.hpp):
//
//   step   >= the actions played with the passes' own times + traffic that cannot hide + the update
//   memory >= context + communicators + resident states + what the micro-batches in flight have saved
//
// A job with a key that they do not account for (bounded_keys.hpp) has bounds of zero.
#pragma once

#include <span>
#include <vector>

#include "model/pipeline_layout.hpp"
#include "model/scenario_keys.hpp"
#include "search/policy_floor.hpp"

namespace rankcast::search {

/// One virtual stage.
struct ChunkFigures : PartFigures {
  Nanoseconds last_weights = 0;  // the weight gradients that follow its last exchange
  Bytes head_peak = 0;
  Bytes transient = 0;  // when its backward pass begins
};

class Bounds {
 public:
  /// Keeps a reference to `job`. With the figures of less recomputation, all but device_bytes() still hold.
  Bounds(const Scenario& job, const PassFigures& figures, std::span<const ScenarioKey> keys = scenario_keys());

  /// Of needed_device_bytes(), by a rank of the pipeline.
  [[nodiscard]] Bytes device_bytes(Count rank) const;
  /// The same without activations, by the fullest rank.
  [[nodiscard]] Bytes resident_bytes() const;
  [[nodiscard]] Bytes node_bytes() const;

  /// From the work of each rank, and the time that the first micro-batch takes to reach it.
  [[nodiscard]] Nanoseconds step_time() const;
  /// Also sees how stages hold each other up, at a cost that grows with the passes of a step.
  [[nodiscard]] Nanoseconds scheduled_step_time() const;

 private:
  struct RankFigures {
    std::vector<ChunkFigures> chunks;
    PartFigures whole;
    Bytes resident = 0;  // with what lies outside the allocator
  };

  [[nodiscard]] Nanoseconds outside_the_passes() const;

  const Scenario& job_;
  PipelineLayout layout_;
  PolicyFloor policy_;
  std::vector<RankFigures> ranks_;  // none if the job has no bounds
  Bytes peak_ = 0;                  // of the passes' tensors, without a pipeline
};

}  // namespace rankcast::search
