// Selective checkpointing by operation (torch.utils.checkpoint.create_selective_checkpoint_contexts): a region keeps
// the outputs of its costly operations, and its second run takes them instead of computing them.
#pragma once

#include <cstddef>
#include <vector>

#include "lowering/graph/recorder.hpp"

namespace rankcast::graph {

class KeptOutputs {
 public:
  KeptOutputs() = default;
  /// Takes back the releases of what the costly operations since `begin` have written.
  KeptOutputs(Recorder& recorder, std::size_t begin);

  /// Puts the kept tensors in the place of those operations in the second run, and frees any that it did not reach.
  void stand_in_since(Recorder& recorder, std::size_t begin) const;

 private:
  std::vector<std::vector<BufferId>> kept_;  // by costly operation; empty for one that runs again
};

}  // namespace rankcast::graph
