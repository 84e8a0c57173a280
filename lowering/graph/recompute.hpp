// Activation checkpointing: a region saves only its inputs, and runs again when the backward pass reaches it.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "lowering/graph/tracer.hpp"

namespace rankcast::graph {

using Region = std::function<Tensor(std::span<const Tensor>)>;

enum class Rerun : std::uint8_t {
  until_saved,  // torch.utils.checkpoint stops once it has rebuilt the last tensor that is saved
  whole,        // Megatron's checkpoint and DeepSpeed's tiles
};

Rerun usual_rerun(const Tracer& t);
Tensor checkpoint(Tracer& t, std::span<const Tensor> inputs, Rerun rerun, Region region);

/// Checkpoints a run of layers with their inputs in host memory, as DeepSpeed's activation offload does. An input
/// starts to leave when the next layer begins, and is fetched when the backward pass needs it.
class OffloadedCheckpoints {
 public:
  explicit OffloadedCheckpoints(Tracer& tracer) : t_(tracer) {}
  Tensor operator()(const Tensor& input, Region region);

 private:
  struct Parked;

  Tracer& t_;
  std::vector<std::shared_ptr<Parked>> inputs_;
};

}  // namespace rankcast::graph
