#include "model/families/part_builder.hpp"

#include <utility>

namespace rankcast {

std::string PartBuilder::class_name(std::string_view pattern) const {
  return pattern.starts_with('*') ? std::string(family.prefix).append(pattern.substr(1)) : std::string(pattern);
}

ModuleId PartBuilder::module(ModuleId parent, std::string_view name, std::string_view type) const {
  return registry.module(parent, name, class_name(type));
}

ParameterId PartBuilder::parameter(ModuleId parent, std::string_view name, std::vector<Count> shape,
                                   ParameterRole role) const {
  return registry.parameter(parent, name, std::move(shape), role);
}

Linear PartBuilder::linear(ModuleId parent, std::string_view name, Count in, Count out, Condition bias) const {
  return registry.linear(parent, name, class_name(family.classes.linear), in, out, config.holds(bias));
}

Norm PartBuilder::norm(ModuleId parent, std::string_view name, Count width) const {
  const bool centres = family.norm == NormKind::layer || family.norm == NormKind::layer_fp32;
  Norm result{.module = module(parent, name, centres ? family.classes.layer_norm : family.classes.rms_norm),
              .kind = family.norm,
              .width = width,
              .epsilon = config.real_or("rms_norm_eps", 1e-6, 1)};
  if (!config.holds(family.scaled_norms)) return result;
  result.weight = parameter(result.module, "weight", {width}, ParameterRole::norm_scale);
  if (config.holds(family.biases.norm)) result.bias = parameter(result.module, "bias", {width}, ParameterRole::bias);
  return result;
}

Norm PartBuilder::layer_norm(ModuleId parent, std::string_view name, Count width) const {
  Norm result{.module = module(parent, name, "LayerNorm"), .kind = NormKind::layer, .width = width};
  result.weight = parameter(result.module, "weight", {width}, ParameterRole::norm_scale);
  result.bias = parameter(result.module, "bias", {width}, ParameterRole::bias);
  return result;
}

Norm PartBuilder::plain_norm(ModuleId parent, std::string_view name, Count width) const {
  return {.module = module(parent, name, family.classes.plain_norm), .width = width};
}

}  // namespace rankcast
