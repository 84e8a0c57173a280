#include "model/resolution/idle_keys.hpp"

#include <algorithm>
#include <string_view>

#include <fmt/core.h>

namespace rankcast {
namespace {

/// A key counts as set where it differs from its default, since a stored scenario states them all.
class IdleKeys {
 public:
  IdleKeys(const Scenario& scenario, Settings& settings) : job_(scenario), settings_(settings) {}

  void find() {
    find_among_experts();
    find_among_sharding();
    warn_if(job_.tiled_mlp && !has_dense_mlp(*job_.model), "tiled_mlp", "without dense MLPs or shared experts");
    warn_if(job_.activation_offload && job_.recompute != Recompute::full, "activation_offload",
            "without recompute full");
    warn_if(job_.lora_rank == 0 && job_.lora_targets != usual_.lora_targets, "lora_targets", "without lora_rank");
  }

 private:
  void warn_if(bool idle, std::string_view key, std::string_view circumstance) {
    if (idle) settings_.warn(fmt::format("{} has no effect {}", key, circumstance));
  }

  void find_among_experts() {
    const MoeSettings& moe = job_.moe;
    const bool experts = has_experts(*job_.model), deepspeed_layers = moe.num_experts > 0;
    warn_if(moe.capacity_factor && !experts, "moe.capacity_factor", "without experts");
    warn_if(job_.experts == ExpertsKind::loop && !experts, "experts", "on a model without experts");
    constexpr const char* kOutsideLayers = "without moe.num_experts, whose DeepSpeed layers it belongs to";
    warn_if(!deepspeed_layers && moe.top_k != usual_.moe.top_k, "moe.top_k", kOutsideLayers);
    warn_if(!deepspeed_layers && moe.every != usual_.moe.every, "moe.every", kOutsideLayers);
    warn_if(!deepspeed_layers && moe.residual, "moe.residual", kOutsideLayers);
    warn_if(!deepspeed_layers && !moe.drop_tokens, "moe.drop_tokens", kOutsideLayers);
    warn_if(!deepspeed_layers && moe.min_capacity != usual_.moe.min_capacity, "moe.min_capacity", kOutsideLayers);
    const Setting* reentrant = settings_.find("reentrant_checkpoint");
    warn_if(!deepspeed_layers && reentrant != nullptr && reentrant->stated(), "reentrant_checkpoint", kOutsideLayers);
    const bool groups_experts = job_.spec().has_zero_config() && (deepspeed_layers || job_.ep > 1);
    warn_if(!groups_experts && moe.max_group_size != usual_.moe.max_group_size, "moe.max_group_size",
            "without expert parallelism or MoE layers under DeepSpeed");
    if (job_.routing_skew == 1) return;
    const bool padded = deepspeed_layers ? moe.drop_tokens : moe.capacity_factor.has_value();
    warn_if(!experts, "routing_skew", "without experts");
    warn_if(experts && padded, "routing_skew", "where every expert is padded to its capacity");
    warn_if(experts && !padded && !deepspeed_layers && job_.ep == 1 && job_.experts == ExpertsKind::grouped,
            "routing_skew", "without ep: one grouped matmul takes all tokens");
  }

  void find_among_sharding() {
    const bool offloads = job_.offload_optimizer != Offload::none || job_.offload_param != Offload::none;
    warn_if(!job_.pin_memory && !offloads && !job_.activation_offload, "pin_memory", "without offload");
    if (!job_.spec().has_zero_config() || !job_.overlap_comm) return;
    const bool bf16_optimizer = job_.zero_stage == 1 && job_.precision == Precision::bf16 &&
                                job_.grad_dtype == DType::fp32 && job_.offload_optimizer == Offload::none;
    warn_if(job_.pp > 1 || job_.zero_stage == 0 || bf16_optimizer, "overlap_comm",
            "here: in a pipeline, in stage 0 and in stage 1 with fp32 gradients, DeepSpeed reduces after the "
            "backward pass");
  }

  const Scenario& job_;
  Settings& settings_;
  const Scenario usual_;
};

}  // namespace

void warn_of_idle_keys(const Scenario& scenario, Settings& settings) { IdleKeys(scenario, settings).find(); }

}  // namespace rankcast
