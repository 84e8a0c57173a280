#include <algorithm>

#include "base/error.hpp"
#include "base/quantity.hpp"
#include "base/text.hpp"
#include "model/families/build.hpp"
#include "model/families/registry.hpp"
#include "model/layers/sublayer.hpp"

namespace rankcast {
namespace {

struct LoraCandidate {
  Linear* layer;
  bool in_attention;
};

/// The linear layers of the blocks, in registration order. Routers and stacked experts are not linear layers to PEFT.
std::vector<LoraCandidate> lora_candidates(Architecture& model) {
  std::vector<LoraCandidate> found;
  for (Block& block : model.blocks) {
    for (Sublayer& sublayer : block.sublayers) {
      for (Linear* layer : linears_of(sublayer.layer))
        found.push_back({layer, attention_of(sublayer.layer) != nullptr});
    }
  }
  std::erase_if(found, [](const LoraCandidate& candidate) { return !*candidate.layer; });
  std::ranges::sort(found, {}, [](const LoraCandidate& candidate) { return candidate.layer->module; });
  return found;
}

/// Whether the module's path is `target`, or ends in a dot and `target`.
bool path_ends_with(const std::vector<Module>& modules, ModuleId module, std::string_view target) {
  if (module == kNone || !target.ends_with(modules[module].name)) return false;
  target.remove_suffix(modules[module].name.size());
  return target.empty() || (target.ends_with('.') &&
                            path_ends_with(modules, modules[module].parent, target.substr(0, target.size() - 1)));
}

[[noreturn]] void refuse_target(const Architecture& model, const std::vector<LoraCandidate>& candidates,
                                const std::string& target) {
  std::vector<std::string_view> names{"all", "attention"};
  for (const LoraCandidate& candidate : candidates) {
    const std::string& name = model.modules[candidate.layer->module].name;
    if (std::ranges::find(names, name) == names.end()) names.emplace_back(name);
  }
  throw InputError(
      {"", "lora_targets", shown(target), "names no linear layer in the model's blocks", "Use " + listed(names)});
}

}  // namespace

void add_lora(Architecture& model, Count rank, const std::vector<std::string>& targets) {
  const std::vector<LoraCandidate> candidates = lora_candidates(model);
  const auto is_chosen = [&](const LoraCandidate& candidate, const std::string& target) {
    return target == "all" || (target == "attention" && candidate.in_attention) ||
           path_ends_with(model.modules, candidate.layer->module, target);
  };
  // Lists are often written for dense models, and PEFT passes over the names that match nothing.
  const auto is_of_experts = [&](const std::string& target) {
    return has_experts(model) && targets.size() > 1 &&
           (target == "gate_proj" || target == "up_proj" || target == "down_proj");
  };
  for (const std::string& target : targets) {
    const bool found =
        std::ranges::any_of(candidates, [&](const auto& candidate) { return is_chosen(candidate, target); });
    if (!found && !is_of_experts(target)) refuse_target(model, candidates, target);
  }

  const std::size_t frozen = model.parameters.size();
  for (Parameter& parameter : model.parameters) parameter.trainable = false;
  ModuleRegistry registry(model);
  for (const LoraCandidate& candidate : candidates) {
    if (std::ranges::none_of(targets, [&](const auto& target) { return is_chosen(candidate, target); })) continue;
    Linear& layer = *candidate.layer;
    layer.lora_a = registry.parameter(registry.module(layer.module, "lora_A", "Linear"), "weight", {rank, layer.in},
                                      ParameterRole::adapter_in);
    layer.lora_b = registry.parameter(registry.module(layer.module, "lora_B", "Linear"), "weight", {layer.out, rank},
                                      ParameterRole::adapter_out);
  }
  if (model.parameters.size() == frozen) refuse_target(model, candidates, targets.front());
}

}  // namespace rankcast
