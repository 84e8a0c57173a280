// ZeRO-3's optimizer state on NVMe: four files a sub-group, and a pool of page-locked buffers that they pass through.
#pragma once

#include <functional>
#include <vector>

#include "lowering/deepspeed/engine.hpp"

namespace rankcast::zero {

/// A sub-group's master weights, moments and gradient, in any one tier.
struct SubGroupState {
  OptimizedTensor tensor;
  Operand gradient;  // absent where the step makes it from the gradient shards
};

class StateSwapper {
 public:
  /// Allocates the pool, whose buffers are each as large as the largest sub-group.
  StateSwapper(Engine& engine, Count largest_sub_group);

  /// Creates the files, with `weights` as the master and zeros for the rest.
  void create(const SubGroupState& files, const Operand& weights);
  /// Begins to write a device tensor to a part of a gradient file.
  void write_gradient(const Operand& values, const Operand& file_part);
  void finish_writes();
  /// Reads each of `files` in turn, calls `update(index, its state in host memory)`, and writes the state back.
  /// pipeline_read begins the next read before an update, and pipeline_write lets a write outlast the next update.
  void update_each(std::span<const SubGroupState> files,
                   const std::function<void(std::size_t, const SubGroupState&)>& update);

 private:
  [[nodiscard]] Operand buffer(Count index, const Operand& file) const;
  [[nodiscard]] SubGroupState in_buffers(const SubGroupState& files, Count set) const;
  void host_waits(EventId event);
  void transfer(Stream stream, const OptimizedTensor& from, const OptimizedTensor& to);

  Engine& engine_;
  Count buffer_elements_;
  Count sets_;  // of buffers in use at once
  Operand pool_;
  Count staged_ = 0;  // elements of gradients in the pool whose writes may be unfinished
  std::vector<EventId> read_, written_;
};

}  // namespace rankcast::zero
