// The choices that a scenario makes and a program carries, since neither folder may use the other.
#pragma once

#include <cstdint>

namespace rankcast {

/// Whose kernels a program launches: PyTorch's, or those of rankcast's executor.
enum class Runtime : std::uint8_t { torch, native };
enum class AllocatorMode : std::uint8_t { standard, expandable_segments };

enum class AttentionKind : std::uint8_t { sdpa, flash, flash3, eager, fused_softmax };

enum class Activation : std::uint8_t {
  silu,
  gelu,
  gelu_tanh,  // one kernel
  gelu_new,   // the same function, as separate operations in transformers
  relu,
  clamped_silu,  // gpt-oss
};

enum class OptimizerKind : std::uint8_t { adamw_fused, adamw_foreach, adamw_loop, adamw_8bit, lion, sgd, muon };

}  // namespace rankcast
