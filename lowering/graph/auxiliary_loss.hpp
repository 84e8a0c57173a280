// DeepSpeed's MOELayer stores its auxiliary loss in `self.l_aux` (moe/sharded_moe.py). When PyTorch's non-reentrant
// checkpoint recomputes the layer, that is a loss which no backward pass consumes, so every tensor saved on the way to
// it stays alive until the layer's next forward pass: through the rest of backward and the optimizer step.
#pragma once

#include <map>
#include <vector>

#include "lowering/graph/tape.hpp"

namespace rankcast::graph {

class StoredAuxiliaryLosses {
 public:
  /// The forward pass of `layer` replaces the stored loss here.
  void replace(const Recorder& recorder, ModuleId layer) { losses_[layer].replaced_at = recorder.position(); }
  /// Its recomputation stores one that these steps lead to. A layer that is not recomputed keeps nothing.
  void store(ModuleId layer, std::vector<Backward> steps) {
    if (const auto loss = losses_.find(layer); loss != losses_.end()) loss->second.steps = std::move(steps);
  }

  /// Ends the backward pass with the saved tensors alive, and releases them in `forward`. Returns their buffers, which
  /// the job's first forward pass must find allocated too.
  std::vector<Operand> carry_into(Pass& forward, Recorder& recorder);

 private:
  struct Loss {
    std::size_t replaced_at = 0;
    std::vector<Backward> steps;
  };

  std::map<ModuleId, Loss> losses_;
};

}  // namespace rankcast::graph
