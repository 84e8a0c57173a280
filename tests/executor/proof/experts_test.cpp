#include <initializer_list>
#include <string>

#include <fmt/core.h>

#include "support/catch.hpp"
#include "trial.hpp"

namespace rankcast::proof {
namespace {

/// The gradient norm is clipped in all of them, since each mesh counts other copies of a weight.
void prove_experts(const std::string& common, std::initializer_list<const char*> variants) {
  for (const char* variant : variants)
    prove(fmt::format("model: mixtral, gpus: 4, grad_clip: 0.3, {}, {}", common, variant));
}

constexpr const char* kSharedExpert =
    "config: {model_type: qwen2_moe, num_experts: 4, moe_intermediate_size: 12, shared_expert_intermediate_size: 8}";

}  // namespace

TEST_CASE("Folded expert meshes train as one process does") {
  for (const char* optimizer : {"zero_stage: 0", "zero_stage: 1, overlap_comm: true, grad_accum: 2"}) {
    prove_experts(
        fmt::format("framework: megatron, {}", optimizer),
        {"tp: 2, expert_tp: 1, ep: 4", "tp: 2, expert_tp: 1, ep: 2", "tp: 2, expert_tp: 1", "expert_tp: 2, ep: 2",
         "expert_tp: 2", "tp: 2, expert_tp: 4", "tp: 2, ep: 2", "tp: 2, pp: 2, expert_tp: 1",
         "tp: 2, cp: 2, cp_kind: ulysses, expert_tp: 1, ep: 4, config: {num_key_value_heads: 4}"});
  }
  prove_experts("framework: fsdp2",
                {"tp: 2, expert_tp: 1, ep: 4", "tp: 2, expert_tp: 1, ep: 2, sequence_parallel: true",
                 "expert_tp: 2, ep: 2", "ep: 2, shard_group: 2, grad_accum: 2"});
  for (const char* stage : {"zero_stage: 0", "zero_stage: 1", "zero_stage: 2"})
    prove_experts(fmt::format("{}, tp: 2, expert_tp: 1", stage), {"ep: 4", "ep: 2, grad_accum: 2"});
}

TEST_CASE("Every dispatcher trains as one process does") {
  for (const char* dispatcher : {"allgather", "deepep", "hybridep"}) {
    prove_experts(fmt::format("dispatcher: {}", dispatcher),
                  {"framework: megatron, zero_stage: 1, ep: 4", "framework: megatron, tp: 2, ep: 2, recompute: full",
                   "framework: fsdp2, tp: 2, expert_tp: 1, ep: 2"});
  }
  prove_experts("dispatcher: allgather",
                {"framework: fsdp2, tp: 2, ep: 2", "zero_stage: 2, ep: 2", "framework: megatron"});
}

TEST_CASE("Dropping without padding trains as one process does") {
  prove_experts("framework: megatron, moe: {capacity_factor: 0.75, pad_to_capacity: false}", {"ep: 4", "ep: 1"});
}

TEST_CASE("Recomputed and overlapped parts of a mixture of experts change no result") {
  prove_experts("framework: megatron, ep: 2, grad_accum: 2",
                {"recompute_modules: [moe]", "recompute_modules: [moe_act]",
                 "recompute_modules: [moe, moe_act], tp: 2, expert_tp: 1"});
  prove_experts(kSharedExpert, {"framework: megatron, ep: 2, recompute_modules: [shared_experts]",
                                "framework: megatron, ep: 4, shared_expert_overlap: true",
                                "framework: megatron, tp: 2, expert_tp: 1, ep: 4, shared_expert_overlap: true",
                                "framework: fsdp2, ep: 2, shared_expert_overlap: true, recompute: full",
                                "zero_stage: 3, ep: 2, shared_expert_overlap: true"});
}

}  // namespace rankcast::proof
