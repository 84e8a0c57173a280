// What layers are made of. Shapes are those of the whole model, before any parallelism.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/module.hpp"
#include "base/units.hpp"

namespace rankcast {

using ParameterId = std::int32_t;

enum class ParameterRole : std::uint8_t { matrix, embedding, norm_scale, bias, adapter_in, adapter_out, adapter_scale };

/// A tied tensor is listed once, under the module that registers it first. Adapters follow all others, so that adding
/// them changes no id.
struct Parameter {
  std::string name;  // within its module: "weight"
  ModuleId module = kNone;
  std::vector<Count> shape;
  ParameterRole role = ParameterRole::matrix;
  bool trainable = true;
  bool reaches_loss = true;  // false where no gradient arrives, as in a vision tower that gets no image
  double stored_bits = 0;    // of a value in a quantised checkpoint, with its share of the scales; 0 in any other

  [[nodiscard]] Count elements() const {
    Count product = 1;
    for (const Count extent : shape) product *= extent;
    return product;
  }
};

/// Absent where `module` is kNone.
struct Linear {
  ModuleId module = kNone;
  ParameterId weight = kNone;  // [out, in], or [in, out] if transposed
  ParameterId bias = kNone;
  Count in = 0;
  Count out = 0;
  bool transposed = false;        // GPT-2's Conv1D
  ParameterId lora_a = kNone;     // [rank, in], in a child module
  ParameterId lora_b = kNone;     // [out, rank], in a child module
  ParameterId magnitude = kNone;  // DoRA's, [out], in a child module

  explicit operator bool() const { return module != kNone; }
};

enum class NormKind : std::uint8_t {
  rms,       // scales after the cast back to 16 bits (Llama)
  rms_fp32,  // scales in fp32 (Gemma, OLMo 2, gpt-oss)
  layer,
  layer_fp32,  // written out in fp32 operations (Cohere)
};

/// Absent where `module` is kNone. A norm without `weight` has no parameters.
struct Norm {
  ModuleId module = kNone;
  NormKind kind = NormKind::rms;
  Count width = 0;
  ParameterId weight = kNone;
  ParameterId bias = kNone;
  double epsilon = 1e-6;

  explicit operator bool() const { return module != kNone; }
};

struct Embedding {
  ModuleId module = kNone;
  ParameterId weight = kNone;  // [rows, width]
  Count rows = 0;

  explicit operator bool() const { return module != kNone; }
};

/// A model may keep several residual streams. A token's own weights say how much of each a layer reads and writes.
struct HyperConnection {
  ModuleId module = kNone;
  Norm norm;
  Linear mixer;  // from all streams to those weights
  // DeepSeek-V4's weights also mix the streams with one another.
  ParameterId base = kNone, scale = kNone;
  Count sinkhorn_steps = 0;
  Linear gate_down, gate_up;  // Qwen4 reads each channel through a gate, and `mixer` only says where to write

  explicit operator bool() const { return module != kNone; }
};

}  // namespace rankcast
