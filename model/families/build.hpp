// From a config.json to an Architecture. Everything here throws InputError.
#pragma once

#include <string>
#include <vector>

#include "base/value.hpp"
#include "model/architecture.hpp"
#include "model/families/family.hpp"
#include "model/scenario.hpp"

namespace rankcast {

/// The language model that a config describes.
struct Decoder {
  Family family;                     // with the path that a multimodal model gives it
  Value config;                      // its own part of the file
  std::size_t head_depth = 0;        // the steps of the path that the head is below
  std::string wrapper;               // the model_type of a multimodal model, or empty
  std::string_view language_module;  // in that model
};

/// `file` is for messages, and may be empty.
Decoder find_decoder(const Value& config, const std::string& file);

/// Those keys of a config that rankcast reads.
Value stored_config(const Value& config);

/// Those keys of the language model that rankcast neither reads nor knows to leave all sizes alone.
std::vector<std::string> unknown_keys(const Value& config);

/// With moe.num_experts above 0, MLPs become DeepSpeed MoE layers.
Architecture build_architecture(const Value& config, const std::string& name, const std::string& file = {},
                                const MoeSettings& moe = {}, Count mtp_layers = 0);

}  // namespace rankcast
