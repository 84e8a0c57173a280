// Softmax attention.
#pragma once

#include <optional>

#include "model/layers/parts.hpp"

namespace rankcast {

/// DeepSeek's low-rank projections. Without `query_down`, Attention::query projects directly.
struct LatentProjections {
  Linear query_down, query_up, kv_down, kv_up;
  Norm query_norm, kv_norm;
};

struct Attention {
  ModuleId module = kNone;
  Count heads = 0;
  Count kv_heads = 0;
  Count qk_dim = 0;      // of one head, the rotary part included
  Count value_dim = 0;   // of one head
  Count rotary_dim = 0;  // 0: no rotary positions in this layer
  Count window = 0;      // 0: all earlier tokens
  double dropout = 0;
  bool softcap = false;
  bool softmax_in_fp32 = true;  // in eager attention
  Linear query, key, value;
  Linear qkv;  // in place of the three
  std::optional<LatentProjections> latent;
  Norm query_norm, key_norm;  // `width` tells whether they span a head or all heads
  ParameterId sinks = kNone;
  Linear output;
};

}  // namespace rankcast
