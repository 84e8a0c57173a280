// Chooses between a library's fused attention and the tiled one, and keeps account of which has run.
#pragma once

#include <string>
#include <vector>

#include "executor/backend.hpp"
#include "executor/cuda/fused_attention.hpp"

namespace rankcast::cuda {

class Attention {
 public:
  /// Takes the library's attention if it loads, runs and matches the reference. `backend` must launch through this.
  void adopt(FusedAttention (*load)(), Backend& backend);
  void launch(Queue& queue, const Launch& launch);

  /// Forgets what has run so far. From here on, a shape that the library declines gets a warning.
  void start_measuring();
  /// Adds "attention", the library's version and the warnings to a backend's description.
  void describe(Value& description) const;

 private:
  /// Empty if it is fit for use.
  std::string fault_of_fused(Backend& backend);

  FusedAttention fused_;
  bool fused_ran_ = false, tiled_ran_ = false, measuring_ = false;
  std::string first_declined_;  // the shape and the library's reason
  std::vector<std::string> warnings_;
};

}  // namespace rankcast::cuda
