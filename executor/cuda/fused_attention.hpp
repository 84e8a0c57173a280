#pragma once

#include <functional>
#include <optional>
#include <string>

#include "executor/cuda/queue.hpp"

namespace rankcast::cuda {

/// A library's attention, which stands in for the tiled one wherever it accepts the shape.
struct FusedAttention {
  std::string library, version;
  /// Queues a bf16 kernel::Attend and returns nothing, or queues nothing and returns why it declines.
  std::function<std::optional<std::string>(Queue&, const Launch&)> launch;
};

/// Loads cuDNN, and throws where that fails. Defined where the build has found its front-end headers.
FusedAttention cudnn_attention();

}  // namespace rankcast::cuda
