#include "model/families/registry.hpp"

#include <fmt/core.h>

#include "base/error.hpp"

namespace rankcast {

ModuleRegistry::ModuleRegistry(Architecture& model)
    : model_(model), elements_(static_cast<double>(parameter_count(model))) {}

ModuleId ModuleRegistry::descend(ModuleId parent, std::string_view& path) {
  for (std::size_t dot = path.find('.'); dot != std::string_view::npos; dot = path.find('.')) {
    const std::string_view step = path.substr(0, dot);
    path.remove_prefix(dot + 1);
    auto child = static_cast<ModuleId>(model_.modules.size() - 1);
    while (child > parent && (model_.modules[child].parent != parent || model_.modules[child].name != step)) --child;
    const bool numbered = path.front() >= '0' && path.front() <= '9';
    parent = child > parent ? child : module(parent, step, numbered ? "ModuleList" : "Module");
  }
  return parent;
}

ModuleId ModuleRegistry::module(ModuleId parent, std::string_view name, std::string_view type) {
  parent = descend(parent, name);
  model_.modules.push_back({std::string(name), std::string(type), parent});
  return static_cast<ModuleId>(model_.modules.size() - 1);
}

ParameterId ModuleRegistry::parameter(ModuleId module, std::string_view name, std::vector<Count> shape,
                                      ParameterRole role) {
  module = descend(module, name);
  double elements = 1;
  for (const Count extent : shape) elements *= static_cast<double>(extent);
  elements_ += elements;
  if (elements_ > kMaxParameters || std::ssize(model_.parameters) == kMaxParameterTensors) {
    throw InputError({.key = "model",
                      .value = model_.name,
                      .problem = fmt::format("is past the limit of {:g} parameters in {} tensors", kMaxParameters,
                                             kMaxParameterTensors),
                      .remedy = "Check its sizes, and its numbers of layers and experts"});
  }
  model_.parameters.push_back({std::string(name), module, std::move(shape), role});
  return static_cast<ParameterId>(model_.parameters.size() - 1);
}

Linear ModuleRegistry::linear(ModuleId parent, std::string_view name, std::string_view type, Count in, Count out,
                              bool bias) {
  Linear layer{.module = module(parent, name, type), .in = in, .out = out, .transposed = type == "Conv1D"};
  layer.weight = parameter(layer.module, "weight", layer.transposed ? std::vector{in, out} : std::vector{out, in},
                           ParameterRole::matrix);
  if (bias) layer.bias = parameter(layer.module, "bias", {out}, ParameterRole::bias);
  return layer;
}

}  // namespace rankcast
