// What a config says of a decoder's sizes, and of how its layers differ.
#pragma once

#include "model/architecture.hpp"
#include "model/families/model_config.hpp"
#include "model/layers/attention.hpp"

namespace rankcast {

/// With its sizes, and no modules yet. Throws InputError.
Attention attention_of_layer(const Family& family, const ModelConfig& config, Count layer);
bool layer_has_experts(const ModelConfig& config, Count layer);
Count dense_width(const ModelConfig& config);
Activation activation_of(const ModelConfig& config);

}  // namespace rankcast
