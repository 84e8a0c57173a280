// A tree of named modules, as PyTorch has them. Models describe themselves with it, and programs say where work is
// from.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace rankcast {

/// An index that refers to nothing.
inline constexpr std::int32_t kNone = -1;

using ModuleId = std::int32_t;
inline constexpr ModuleId kRootModule = 0;

/// A parent precedes its children.
struct Module {
  std::string name;  // the last part of its path: "q_proj", "7"
  std::string type;  // its class: "Linear", "MixtralSparseMoeBlock"
  ModuleId parent = kNone;
};

/// "model.layers.7.self_attn.q_proj"; empty for the root.
std::string path_of(const std::vector<Module>& modules, ModuleId module);

}  // namespace rankcast
