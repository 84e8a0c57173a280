// Adds modules and parameters to an architecture, within limits that keep all later arithmetic inside 64 bits.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "model/architecture.hpp"

namespace rankcast {

inline constexpr double kMaxParameters = 1e14;
inline constexpr Count kMaxParameterTensors = 200'000;

class ModuleRegistry {
 public:
  explicit ModuleRegistry(Architecture& model);

  /// A name may be a dotted path below `parent`; the modules on the way are made if they do not exist.
  ModuleId module(ModuleId parent, std::string_view name, std::string_view type);
  /// Throws InputError past the limits.
  ParameterId parameter(ModuleId module, std::string_view name, std::vector<Count> shape, ParameterRole role);
  /// The class Conv1D holds its weight transposed.
  Linear linear(ModuleId parent, std::string_view name, std::string_view type, Count in, Count out, bool bias);
  void freeze(ParameterId parameter) { model_.parameters[parameter].trainable = false; }

 private:
  /// The module that holds the last step of `path`, of which only that step is left.
  ModuleId descend(ModuleId parent, std::string_view& path);

  Architecture& model_;
  double elements_;
};

}  // namespace rankcast
