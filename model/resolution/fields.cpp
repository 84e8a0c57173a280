#include "model/resolution/fields.hpp"

#include <algorithm>
#include <type_traits>

#include "model/scenario_keys.hpp"

namespace rankcast {
namespace {

template <class Job, class Visit>
void visit_fields(Job& job, const Visit& visit) {
  visit("gpus", job.gpus);
  visit("framework", job.framework);
  visit("runtime", job.runtime);
  visit("allocator", job.allocator);
  visit("seq_len", job.seq_len);
  visit("micro_batch", job.micro_batch);
  visit("grad_accum", job.grad_accum);
  visit("zero_stage", job.zero_stage);
  visit("offload_optimizer", job.offload_optimizer);
  visit("offload_param", job.offload_param);
  visit("pin_memory", job.pin_memory);
  visit("nvme_path", job.nvme_path);
  visit("zero_init", job.zero_init);
  visit("shard_group", job.shard_group);
  visit("fsdp_wrap", job.fsdp_wrap);
  visit("no_sync", job.no_sync);
  visit("tp", job.tp);
  visit("pp", job.pp);
  visit("vpp", job.vpp);
  visit("cp", job.cp);
  visit("ep", job.ep);
  visit("sequence_parallel", job.sequence_parallel);
  visit("cp_kind", job.cp_kind);
  visit("overlap_comm", job.overlap_comm);
  visit("precision", job.precision);
  visit("grad_dtype", job.grad_dtype);
  visit("attention", job.attention);
  visit("kernels", job.kernels);
  visit("transformer_engine", job.transformer_engine);
  visit("loss", job.loss);
  visit("recompute", job.recompute);
  visit("reentrant_checkpoint", job.reentrant_checkpoint);
  visit("activation_offload", job.activation_offload);
  visit("tiled_mlp", job.tiled_mlp);
  visit("optimizer", job.optimizer);
  visit("param_groups", job.param_groups);
  visit("lr", job.lr);
  visit("weight_decay", job.weight_decay);
  visit("grad_clip", job.grad_clip);
  visit("experts", job.experts);
  visit("routing_skew", job.routing_skew);
  visit("moe.capacity_factor", job.moe.capacity_factor);
  visit("moe.min_capacity", job.moe.min_capacity);
  visit("moe.drop_tokens", job.moe.drop_tokens);
  visit("moe.max_group_size", job.moe.max_group_size);
  visit("moe.num_experts", job.moe.num_experts);
  visit("moe.top_k", job.moe.top_k);
  visit("moe.every", job.moe.every);
  visit("moe.residual", job.moe.residual);
  visit("lora_rank", job.lora_rank);
  visit("lora_targets", job.lora_targets);
  visit("base_bits", job.base_bits);
  visit("objective", job.objective);
}

template <class Field>
void assign_field(std::string_view key, const Value& value, Field& field) {
  if constexpr (std::is_enum_v<Field>) {
    const auto& choices = find_scenario_key(key)->choices;
    field = static_cast<Field>(std::ranges::find(choices, value.as_text()) - choices.begin());
  } else if constexpr (std::is_same_v<Field, bool>) {
    field = value.as_bool();
  } else if constexpr (std::is_integral_v<Field>) {
    field = static_cast<Field>(value.as_integer());
  } else if constexpr (std::is_same_v<Field, std::string>) {
    field = value.as_text();
  } else if constexpr (std::is_same_v<Field, std::vector<std::string>>) {
    field.clear();
    if (value.is_text()) field.push_back(value.as_text());
    for (const Value& name : value.items()) field.push_back(name.as_text());
  } else {
    field = value.as_real();
  }
}

template <class Field>
Value field_value(std::string_view key, const Field& field) {
  if constexpr (std::is_enum_v<Field>) {
    return choice_name(key, field);
  } else if constexpr (std::is_same_v<Field, std::optional<double>>) {
    return field ? Value(*field) : Value();
  } else if constexpr (std::is_same_v<Field, std::vector<std::string>>) {
    return checked_value(*find_scenario_key(key), Value::list_of(field));
  } else {
    return field;
  }
}

}  // namespace

void assign_fields(const Settings& settings, Scenario& scenario) {
  visit_fields(scenario, [&](std::string_view key, auto& field) {
    if (const Value& value = settings.at(key); !value.is_null()) assign_field(key, value, field);
  });
  if (const auto& betas = settings.at("betas").items(); !betas.empty()) {
    scenario.beta1 = betas[0].as_real();
    scenario.beta2 = betas[1].as_real();
  }
}

Value field_values(const Scenario& scenario) {
  Value values = Value::object(
      {{"global_batch", scenario.global_batch()}, {"betas", Value::list({scenario.beta1, scenario.beta2})}});
  visit_fields(scenario, [&](std::string_view key, const auto& field) { values[key] = field_value(key, field); });
  // Left open where they mean nothing, so that a stored scenario takes their defaults under another framework.
  if (!scenario.is_fsdp()) values["fsdp_wrap"] = values["no_sync"] = Value();
  if (scenario.framework != Framework::megatron) values["transformer_engine"] = Value();
  if (scenario.moe.num_experts == 0) values["reentrant_checkpoint"] = Value();
  // Nodes that only follow from gpus stay open, so that gpus can be changed alone.
  const bool evenly_filled = scenario.gpus % scenario.gpus_per_node == 0 || scenario.nodes() == 1;
  values["nodes"] = scenario.nodes_stated && evenly_filled ? Value(scenario.nodes()) : Value();
  return values;
}

}  // namespace rankcast
