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

/// Pools every `rate` tokens into one key, by learned weights.
struct Compressor {
  ModuleId module = kNone;
  Count rate = 1;
  Linear values, gate;
  ParameterId position_bias = kNone;
  Norm norm;

  explicit operator bool() const { return module != kNone; }
};

/// Scores every earlier key with a few narrow heads, to choose those that a token attends to.
struct Indexer {
  ModuleId module = kNone;
  Count heads = 0, head_dim = 0;
  Count block = 1;      // MiniMax-M3 lets each of these heads choose its own runs of so many keys
  Linear query;         // from the latent query, where there is one
  Linear head_weights;  // with which the heads' scores are summed, if with any
  Linear key;           // absent where `query` makes the key too
  Norm query_norm, key_norm;
  Compressor compressor;  // in place of `key`. Without a module, each `rate` keys are averaged

  explicit operator bool() const { return module != kNone; }
};

struct Attention {
  ModuleId module = kNone;
  Count heads = 0;
  Count kv_heads = 0;
  Count qk_dim = 0;      // of one head, the rotary part included
  Count value_dim = 0;   // of one head
  Count rotary_dim = 0;  // 0: no rotary positions in this layer
  Count window = 0;      // 0: all earlier tokens
  Count selected = 0;    // keys that an indexer, its own or an earlier layer's, leaves to a token; 0: all
  bool chunked = false;  // the window does not slide: tokens see only their own run of that length
  bool causal = true;
  bool gated = false;  // `query` is twice as wide, and its other half gates the heads' output
  double dropout = 0;
  bool softcap = false;
  bool softmax_in_fp32 = true;  // in eager attention
  Linear query, key, value;     // without `value`, the key's projection serves for both
  Linear qkv;                   // in place of the three
  std::optional<LatentProjections> latent;
  Norm query_norm, key_norm, value_norm;  // `width` tells whether they span a head or all heads
  Linear gate;                            // of the heads' output, by channel or by head, where `query` holds none
  ParameterId sinks = kNone;
  Indexer indexer;
  Linear output;

  /// It reads the keys and values of an earlier layer (Gemma 4).
  [[nodiscard]] bool borrows_keys() const { return !key && !qkv && !latent; }
};

/// DeepSeek-V4's attention. One head is both key and value: a sliding window of tokens, and in most layers also the
/// compressed past, or as much of it as an indexer selects.
struct CompressedAttention {
  Attention core;  // `key` makes that head, and `query` reads the latent query
  Linear query_down;
  Norm latent_norm;
  Compressor compressor;
  Linear grouped_output;  // before core.output; each group of heads has its own rows
};

}  // namespace rankcast
