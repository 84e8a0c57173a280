// What a config says of one layer.
#pragma once

#include <string>
#include <string_view>

#include "model/families/model_config.hpp"
#include "model/layers/attention.hpp"

namespace rankcast {

/// Null where the key holds no list.
const Value* entry_for_layer(const ModelConfig& config, std::string_view key, Count layer);
bool lists_layer(const Value& layers, Count layer);

/// By the names of transformers' `layer_types`; empty where the config tells layers apart otherwise, or not at all.
std::string layer_type(const ModelConfig& config, Count layer);
[[noreturn]] void refuse_layer_type(const ModelConfig& config, const std::string& type);
bool layer_slides(const ModelConfig& config, Count layer);
bool layer_has_experts(const ModelConfig& config, Count layer);

/// Its sizes, without modules.
Attention attention_of_layer(const Family& family, const ModelConfig& config, Count layer);
Count dense_width(const ModelConfig& config);

struct NamedActivation {
  std::string_view name;
  Activation function;
  std::string_view type;  // of its module
};

const NamedActivation& activation_of(const ModelConfig& config);

}  // namespace rankcast
