#include "model/resolve.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "model/deepspeed/read.hpp"
#include "model/document.hpp"
#include "model/error.hpp"
#include "model/machine.hpp"
#include "model/model_source.hpp"
#include "model/quantity.hpp"
#include "model/resolution/defaults.hpp"
#include "model/resolution/fields.hpp"
#include "model/resolution/inputs.hpp"
#include "model/scenario_keys.hpp"

namespace rankcast {
namespace {

/// The keys whose defaults move this scenario's memory or time.
std::vector<std::string_view> keys_that_matter(const Scenario& scenario) {
  std::vector<std::string_view> keys{"machine",   "gpus",       "seq_len",   "micro_batch", "grad_accum",
                                     "framework", "zero_stage", "precision", "attention",   "kernels",
                                     "loss",      "recompute",  "optimizer"};
  const auto add_if = [&](bool matters, std::string_view key) {
    if (matters) keys.push_back(key);
  };
  const bool has_moe = has_experts(*scenario.model);
  add_if(scenario.grad_dtype != scenario.compute_dtype(), "grad_dtype");
  add_if(scenario.zero_stage > 0 || scenario.framework == Framework::megatron, "overlap_comm");
  add_if(scenario.zero_stage == 3, "zero_init");
  add_if(scenario.offload_optimizer != Offload::none, "offload_optimizer");
  add_if(scenario.offload_param != Offload::none, "offload_param");
  add_if(scenario.offload_optimizer != Offload::none || scenario.offload_param != Offload::none, "pin_memory");
  add_if(scenario.is_fsdp() && scenario.grad_accum > 1 && scenario.pp == 1, "no_sync");
  add_if(scenario.framework == Framework::megatron, "transformer_engine");
  add_if(scenario.tp > 1, "sequence_parallel");
  add_if(scenario.cp > 1, "cp_kind");
  add_if(has_moe && scenario.moe.num_experts == 0, "experts");
  add_if(has_moe, "routing_skew");
  add_if(scenario.moe.num_experts > 0, "moe.top_k");
  add_if(scenario.moe.num_experts > 0, "moe.capacity_factor");
  add_if(scenario.objective != Objective::lm, "objective");
  add_if(scenario.lora_rank > 0, "lora_rank");
  add_if(scenario.lora_rank > 0, "lora_targets");
  return keys;
}

/// One line for the plain defaults, and one for each default that has a reason.
std::vector<std::string> assumed_defaults(const Scenario& scenario, const Settings& settings) {
  const Value values = field_values(scenario);
  std::vector<std::string> lines;
  std::string plain;
  for (const std::string_view key : keys_that_matter(scenario)) {
    const Setting* setting = settings.find(key);
    if (setting != nullptr && setting->stated()) continue;
    const std::string text =
        fmt::format("{} {}", key, key == "machine" ? scenario.machine->name : shown(values.at(key)));
    if (setting != nullptr && !setting->written_as.empty()) {
      lines.push_back(fmt::format("{}: {}", text, setting->written_as));
    } else {
      plain += (plain.empty() ? "defaults: " : ", ") + text;
    }
  }
  if (!plain.empty()) lines.insert(lines.begin(), plain);
  return lines;
}

void warn_of_idle_keys(const Scenario& scenario, Settings& settings) {
  const Architecture& model = *scenario.model;
  if (model.max_positions > 0 && scenario.seq_len > model.max_positions) {
    settings.warn(fmt::format("seq_len {} is beyond the {} positions that the model was made for", scenario.seq_len,
                              model.max_positions));
  }
  const auto warn_if = [&](bool idle, std::string_view key, std::string_view without) {
    if (idle) settings.warn(fmt::format("{} has no effect without {}", key, without));
  };
  const MoeSettings& moe = scenario.moe;
  warn_if(scenario.routing_skew > 1 && !has_experts(model), "routing_skew", "experts");
  warn_if(moe.capacity_factor && !has_experts(model), "moe.capacity_factor", "experts");
  warn_if(moe.num_experts == 0 && (moe.top_k > 1 || moe.every > 1 || moe.residual),
          "moe.top_k, moe.every or moe.residual", "moe.num_experts");
  warn_if(scenario.lora_rank == 0 && scenario.lora_targets != Scenario().lora_targets, "lora_targets", "lora_rank");
  warn_if(scenario.activation_offload && scenario.recompute != Recompute::full, "activation_offload", "recompute full");
  const auto has_mlp = [](const Block& block) { return block.mlp || block.moe->shared; };
  warn_if(scenario.tiled_mlp && std::ranges::none_of(model.blocks, has_mlp), "tiled_mlp",
          "dense MLPs or shared experts");
}

void warn_of_replaced_kernels(const Scenario& scenario, Settings& settings) {
  const bool dispatches = scenario.ep > 1 || scenario.moe.capacity_factor || scenario.framework == Framework::megatron;
  if (scenario.experts == ExpertsKind::loop && scenario.moe.num_experts == 0 && has_experts(*scenario.model) &&
      dispatches) {
    settings.warn("with ep, a capacity factor or Megatron, experts are planned as grouped, not as a loop");
  }
  const bool stores_scores =
      scenario.attention == AttentionKind::eager || scenario.attention == AttentionKind::fused_softmax;
  if (stores_scores && scenario.cp > 1 && scenario.cp_kind == ContextParallelKind::ring) {
    settings.warn("ring attention is planned with a fused kernel, which stores no scores");
  }
  const bool flash = scenario.attention == AttentionKind::flash || scenario.attention == AttentionKind::flash3;
  if (flash && scenario.precision == Precision::fp32) {
    settings.warn("FlashAttention takes no fp32, so the real job needs sdpa or a 16-bit precision");
  }
  if (scenario.attention == AttentionKind::flash3 && scenario.machine->device.tuned_attention == 0) {
    settings.warn("this GPU has no FlashAttention-3, so attention is priced as version 2");
  }
}

/// Where the real job may hold more than its plan, or not what the user asked for.
void warn_of_framework_habits(const Scenario& scenario, Settings& settings) {
  if (scenario.moe.num_experts > 0 && scenario.recompute == Recompute::full) {
    settings.warn(
        "under a non-reentrant checkpoint, the auxiliary loss of DeepSpeed's MoE layers keeps their recomputed "
        "activations alive; the figures are those without them");
  }
  if (scenario.framework == Framework::deepspeed && scenario.zero_stage == 2 &&
      scenario.offload_optimizer == Offload::none && scenario.grad_dtype != scenario.compute_dtype()) {
    settings.warn("in stage 2 DeepSpeed accumulates gradients in the model's type, whatever grad_dtype says");
  }
  if (scenario.framework == Framework::ddp && scenario.grad_dtype != scenario.compute_dtype()) {
    settings.warn("under DDP a gradient has the type of its weight, whatever grad_dtype says");
  }
}

/// An error about a key names the file that the key came from, and the name it has there.
[[noreturn]] void rethrow_in_place(const InputError& error, const Settings& settings,
                                   const std::string& deepspeed_file) {
  InputError::Details details = error.details();
  if (details.file.empty() && details.key.starts_with("zero_optimization.")) details.file = deepspeed_file;
  const Setting* setting = settings.find(details.key);
  if (details.file.empty() && setting != nullptr && setting->stated()) {
    details.file = setting->file;
    if (!setting->written_as.empty()) details.key = fmt::format("{} ({})", setting->written_as, details.key);
  }
  throw InputError(details);
}

Scenario settle(Settings& settings, const ScenarioInputs::Loaded& loaded) {
  Scenario scenario{.model = loaded.model, .machine = loaded.machine, .gpus_per_node = loaded.machine->gpus_per_node};
  assume_framework(settings);
  const bool under_deepspeed = settings.at("framework") == "deepspeed";
  if (under_deepspeed) {
    settings.merge(loaded.deepspeed);
    scenario.deepspeed = loaded.deepspeed_config;
  } else if (settings.find("deepspeed") != nullptr) {
    settings.warn(fmt::format("the DeepSpeed config is not used under framework {}", shown(settings.at("framework"))));
  }
  assume_defaults(settings, *scenario.model, *scenario.machine);
  assign_fields(settings, scenario);
  // Where the layout does not divide the GPUs, check_scenario() says so, and the batch is beside the point.
  if (scenario.gpus % (scenario.tp * scenario.pp * scenario.cp) == 0) settle_batch(settings, scenario.dp());
  assign_fields(settings, scenario);
  if (under_deepspeed) fit_deepspeed_config(scenario, loaded.deepspeed_file);
  try {
    check_scenario(scenario);
  } catch (const InputError& error) {
    rethrow_in_place(error, settings, loaded.deepspeed_file);
  }
  warn_of_idle_keys(scenario, settings);
  warn_of_replaced_kernels(scenario, settings);
  warn_of_framework_habits(scenario, settings);
  return scenario;
}

}  // namespace

ScenarioInputs::ScenarioInputs(const ScenarioRequest& request)
    : loaded_(std::make_shared<const Loaded>(load_inputs(request))) {}

ResolvedScenario ScenarioInputs::resolve(const Value& changes) const {
  FoundSettings changed;
  changed.add_keys(changes, SettingSource::change, {});
  ScenarioRequest other_files = loaded_->request;
  for (const Setting& setting : changed.settings) {
    if (is_loaded_key(setting.key)) other_files.keys[setting.key] = setting.value;
  }
  const auto loaded = other_files.keys == loaded_->request.keys ? loaded_ : ScenarioInputs(other_files).loaded_;

  Settings settings = loaded->settings;
  settings.merge(changed);
  for (const auto& [key, value] : changes.members()) {
    if (value.is_null()) settings.unset(key);
  }
  ResolvedScenario resolved{.scenario = settle(settings, *loaded)};
  const FoundSettings& found = settings.result();
  for (const Setting& setting : found.settings) {
    if (setting.stated()) resolved.given_keys.push_back(setting.key);
  }
  resolved.assumptions = assumed_defaults(resolved.scenario, settings);
  resolved.assumptions.insert(resolved.assumptions.end(), found.assumptions.begin(), found.assumptions.end());
  resolved.warnings = found.warnings;
  return resolved;
}

Value ScenarioInputs::given() const {
  Settings settings = loaded_->settings;
  assume_framework(settings);
  if (settings.at("framework") == "deepspeed") settings.merge(loaded_->deepspeed);
  Value keys = Value::object();
  for (const Setting& setting : settings.result().settings) {
    if (setting.stated()) keys[setting.key] = setting.value;
  }
  return keys;
}

std::shared_ptr<const Architecture> ScenarioInputs::model() const { return loaded_->model; }
std::shared_ptr<const Machine> ScenarioInputs::machine() const { return loaded_->machine; }

ResolvedScenario resolve_scenario(const ScenarioRequest& request) { return ScenarioInputs(request).resolve(); }

Value to_value(const Scenario& scenario) {
  Value values = field_values(scenario);
  values["model"] = to_value(*scenario.model);
  values["machine"] = to_value(*scenario.machine);
  if (scenario.framework == Framework::deepspeed) values["deepspeed"] = to_deepspeed_config(scenario);

  Value document = Value::object({{"format", 1}});
  for (const ScenarioKey& key : scenario_keys()) {
    if (const Value* value = values.find(key.name)) set_at(document, key.name, *value);
  }
  return document;
}

}  // namespace rankcast
