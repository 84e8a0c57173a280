// Checkpoints whose weights are already quantised.
#pragma once

#include "model/architecture.hpp"
#include "model/resolution/settings.hpp"

namespace rankcast {

/// Reads the model's quantization_config, if it has one. Under adapters the weights stay as they are stored, so it sets
/// `base_bits` and Parameter::stored_bits.
void read_quantization(Architecture& model, Settings& settings);

}  // namespace rankcast
