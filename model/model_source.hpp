// Finding the config.json that the key `model` stands for.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/value.hpp"
#include "model/architecture.hpp"

namespace rankcast {

struct ModelSource {
  Value config;
  std::string name;
  std::string file;  // empty for a preset or an inline config
  std::vector<std::string> assumptions;
};

/// `spec` is a config inline, a file or its folder (relative to `folder`), a preset, or a Hugging Face id, for which a
/// preset of its name stands in where the Hub gives nothing. Throws InputError, which names `named_in`.
ModelSource find_model(const Value& spec, const std::string& folder = {}, const std::string& named_in = {});

/// The model that `spec` stands for, without adapters.
std::shared_ptr<const Architecture> resolve_model(const Value& spec, const std::string& folder = {});

/// The names of the built-in models.
std::vector<std::string> model_presets();

/// A preset's name, or else what is read of the config, so that it resolves from any folder.
Value to_value(const Architecture& model);

}  // namespace rankcast
