#include "base/module.hpp"

namespace rankcast {

std::string path_of(const std::vector<Module>& modules, ModuleId module) {
  const Module& entry = modules[module];
  if (entry.parent == kNone) return module == kRootModule ? std::string() : entry.name;
  const std::string parent = path_of(modules, entry.parent);
  return parent.empty() ? entry.name : parent + "." + entry.name;
}

}  // namespace rankcast
