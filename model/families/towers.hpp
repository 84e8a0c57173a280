// The towers of multimodal models, and their projectors.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "model/families/model_config.hpp"
#include "model/families/registry.hpp"

namespace rankcast {

/// Adds to `model` the towers that its config describes. It adds nothing where they are not modelled.
class TowerBuilder {
 public:
  /// `wrapper` is the model_type of a multimodal model, or empty.
  TowerBuilder(Architecture& model, ModuleRegistry& registry, std::string_view wrapper, std::string file);

  // transformers registers some modules before the language model, in the same parent, and some after it.
  void add_before_decoder(ModuleId parent);
  void add_after_decoder();

 private:
  Architecture& model_;
  ModuleRegistry& registry_;
  std::string_view wrapper_;
  std::string file_;
  ModuleId parent_ = kNone;
};

/// The paths of the keys that a config's towers are built from.
std::vector<std::string> tower_keys(const Value& config, std::string_view wrapper);

}  // namespace rankcast
