#include "model/architecture.hpp"

#include <algorithm>

namespace rankcast {
namespace {

Count elements_or_zero(const Architecture& model, ParameterId parameter) {
  return parameter == kNone ? 0 : model.parameters[parameter].elements();
}

Count routed_parameters(const Architecture& model, const Moe& moe) {
  Count total = 0;
  if (const auto& stacked = moe.stacked) {
    for (const ParameterId id : {stacked->gate_up, stacked->down, stacked->gate_up_bias, stacked->down_bias}) {
      total += elements_or_zero(model, id);
    }
  }
  for (const Mlp& expert : moe.separate) {
    for (const Linear& linear : {expert.gate, expert.up, expert.gate_up, expert.down}) {
      for (const ParameterId id : {linear.weight, linear.bias, linear.lora_a, linear.lora_b}) {
        total += elements_or_zero(model, id);
      }
    }
  }
  return total;
}

}  // namespace

Count parameter_count(const Architecture& model) {
  Count total = 0;
  for (const Parameter& parameter : model.parameters) total += parameter.elements();
  return total;
}

Count active_parameter_count(const Architecture& model) {
  Count total = parameter_count(model);
  for (const Block& block : model.blocks) {
    if (const auto& moe = block.moe)
      total -= routed_parameters(model, *moe) / moe->experts * (moe->experts - moe->top_k);
  }
  return total;
}

bool has_experts(const Architecture& model) {
  return std::ranges::any_of(model.blocks, [](const Block& block) { return block.moe.has_value(); });
}

}  // namespace rankcast
