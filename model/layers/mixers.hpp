// Layers that mix tokens through a recurrent state or a short convolution, at a cost linear in the sequence.
#pragma once

#include <vector>

#include "model/layers/parts.hpp"

namespace rankcast {

/// Causal and depthwise.
struct Convolution {
  ModuleId module = kNone;
  ParameterId weight = kNone;  // [channels, 1, taps]
  ParameterId bias = kNone;
  Count channels = 0;
  Count taps = 0;
};

/// Qwen3-Next's gated delta net, and Kimi's delta attention, which decays each channel of a head at its own rate.
struct DeltaNet {
  static constexpr Count kChunk = 64;  // tokens that the kernels and the fallback take at a time

  ModuleId module = kNone;
  Count key_heads = 0, value_heads = 0;
  Count key_dim = 0, value_dim = 0;  // of one head
  /// Their outputs, side by side, are the query, key and value, the gate, the write strength and the decay. Kimi's
  /// have only the first three and the strength, and take the others from low-rank pairs.
  std::vector<Linear> projections;
  Linear decay_down, decay_up, gate_down, gate_up;
  Convolution convolution;  // of the query, key and value
  ParameterId decay_bias = kNone, decay_rate = kNone;
  Norm norm;  // of each head, before the gate
  Linear output;

  [[nodiscard]] bool decays_by_channel() const { return static_cast<bool>(decay_up); }
};

/// The first Mamba: each channel has its own step and rates of decay.
struct Mamba {
  ModuleId module = kNone;
  Count channels = 0, state = 0;
  Linear input;      // to the channels and their gate
  Linear selection;  // to the step's low-rank form, B and C
  Linear step;
  Norm step_norm, b_norm, c_norm;
  Convolution convolution;
  ParameterId decay_rate = kNone, skip = kNone;
  Linear output;
};

/// Mamba-2: each head has one step and rate, and the heads of a group share B and C.
struct Mamba2 {
  ModuleId module = kNone;
  Count heads = 0, head_dim = 0, groups = 0, state = 0, chunk = 0;
  Linear input;             // to the gate, the convolution's channels and the steps
  Convolution convolution;  // of the heads, B and C
  ParameterId step_bias = kNone, decay_rate = kNone, skip = kNone;
  Norm norm;  // after the gate
  Linear output;
};

/// LFM2's convolution between two gates.
struct ShortConvolution {
  ModuleId module = kNone;
  Linear input, output;
  Convolution convolution;
};

}  // namespace rankcast
