#include "model/specs/framework.hpp"

#include <map>

namespace rankcast {

const FrameworkSpec& spec_of(Framework framework) {
  static const std::map<Framework, FrameworkSpec> kSpecs{
      {Framework::deepspeed,
       {.title = "DeepSpeed",
        .sharding = Sharding::zero,
        .cp_kind = ContextParallelKind::ulysses,
        .overlap_is_optional = true,
        .own_process_groups = true,
        .axes = {.zero_stages = {0, 1, 2, 3}, .tp = true, .cp = true, .ep = true, .one_at_a_time = true}}},
      {Framework::fsdp1,
       {.title = "FSDP1",
        .sharding = Sharding::flat_units,
        .cp_kind = ContextParallelKind::ulysses,
        .host = {.fsdp_hooks = true},
        .axes = {.zero_stages = {3, 2}, .nodes_in_shard_group = {1}}}},  // accelerate's hybrid shards are one node
      {Framework::fsdp2,
       {.title = "FSDP2",
        .sharding = Sharding::per_parameter,
        .host = {.fsdp_hooks = true},
        .axes = {.zero_stages = {3, 2},
                 .tp = true,
                 .cp = true,
                 .pp = true,
                 .ep = true,
                 .own_loop_for_pp_and_ep = true,
                 .per_op_recompute = true,
                 .nodes_in_shard_group = {1, 4, 16}}}},
      {Framework::ddp, {.title = "DDP"}},
      {Framework::megatron,
       {.title = "Megatron",
        .sharding = Sharding::gradient_buffers,
        .library = ModelLibrary::megatron_core,
        .overlap_is_optional = true,
        .own_process_groups = true,
        .host = {.wrapped_launches = true},
        .axes = {.zero_stages = {1, 0},
                 .tp = true,
                 .tp_of_any_model = true,
                 .sequence_parallel = true,
                 .cp = true,
                 .pp = true,
                 .ep = true,
                 .expert_tp = true,
                 .a2a_overlap = true,
                 .shared_expert_overlap = true,
                 .tp_overlap = true,
                 .cuda_graphs = true,
                 .selective_recompute = true}}},
  };
  return kSpecs.at(framework);
}

}  // namespace rankcast
