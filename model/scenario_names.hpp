// How users spell the choices of a scenario.
#pragma once

#include <array>

#include "base/named.hpp"
#include "model/scenario.hpp"

namespace rankcast {

constexpr auto names_of(Framework) {
  using enum Framework;
  return std::to_array<Named<Framework>>(
      {{deepspeed, "deepspeed"}, {fsdp1, "fsdp1"}, {fsdp2, "fsdp2"}, {ddp, "ddp"}, {megatron, "megatron"}});
}

constexpr auto names_of(Offload) {
  using enum Offload;
  return std::to_array<Named<Offload>>({{none, "none"}, {cpu, "cpu"}, {nvme, "nvme"}});
}

constexpr auto names_of(ContextParallelKind) {
  using enum ContextParallelKind;
  return std::to_array<Named<ContextParallelKind>>({{ring, "ring"}, {ulysses, "ulysses"}});
}

constexpr auto names_of(FsdpWrap) {
  using enum FsdpWrap;
  return std::to_array<Named<FsdpWrap>>({{layer, "layer"}, {none, "none"}});
}

constexpr auto names_of(Precision) {
  using enum Precision;
  return std::to_array<Named<Precision>>(
      {{bf16, "bf16"}, {fp16, "fp16"}, {fp32, "fp32"}, {bf16_pure, "bf16_pure"}, {fp8, "fp8"}});
}

constexpr auto names_of(Kernels) {
  using enum Kernels;
  return std::to_array<Named<Kernels>>({{eager, "eager"}, {fused, "fused"}, {compiled, "compiled"}});
}

constexpr auto names_of(LossKind) {
  using enum LossKind;
  return std::to_array<Named<LossKind>>({{hf, "hf"},
                                         {fused_ce, "fused_ce"},
                                         {fused_linear_ce, "fused_linear_ce"},
                                         {vocab_parallel, "vocab_parallel"},
                                         {chunked_ce, "chunked_ce"},
                                         {chunked_logprob, "chunked_logprob"}});
}

constexpr auto names_of(Recompute) {
  using enum Recompute;
  return std::to_array<Named<Recompute>>(
      {{none, "none"}, {selective, "selective"}, {full, "full"}, {per_op, "per_op"}});
}

constexpr auto names_of(ParamGroups) {
  using enum ParamGroups;
  return std::to_array<Named<ParamGroups>>({{single, "single"}, {decay, "decay"}});
}

constexpr auto names_of(ExpertsKind) {
  using enum ExpertsKind;
  return std::to_array<Named<ExpertsKind>>({{grouped, "grouped"}, {loop, "loop"}});
}

constexpr auto names_of(Objective) {
  using enum Objective;
  return std::to_array<Named<Objective>>(
      {{lm, "lm"}, {dpo, "dpo"}, {kto, "kto"}, {reward, "reward"}, {grpo, "grpo"}, {ppo, "ppo"}});
}

constexpr auto names_of(Reference) {
  using enum Reference;
  return std::to_array<Named<Reference>>({{online, "online"}, {precomputed, "precomputed"}, {none, "none"}});
}

constexpr auto names_of(LoopKind) {
  using enum LoopKind;
  return std::to_array<Named<LoopKind>>({{plain, "plain"}, {transformers, "transformers"}, {trl, "trl"}});
}

constexpr auto names_of(OffloadApi) {
  using enum OffloadApi;
  return std::to_array<Named<OffloadApi>>({{checkpoint, "checkpoint"}, {hooks, "hooks"}});
}

constexpr auto names_of(Schedule) {
  using enum Schedule;
  return std::to_array<Named<Schedule>>({{one_f_one_b, "1f1b"},
                                         {zero_bubble, "zero_bubble"},
                                         {zbv, "zbv"},
                                         {dualpipe, "dualpipe"},
                                         {dualpipev, "dualpipev"}});
}

constexpr auto names_of(Dispatcher) {
  using enum Dispatcher;
  return std::to_array<Named<Dispatcher>>(
      {{alltoall, "alltoall"}, {allgather, "allgather"}, {deepep, "deepep"}, {hybridep, "hybridep"}});
}

constexpr auto names_of(Fp8Recipe) {
  using enum Fp8Recipe;
  return std::to_array<Named<Fp8Recipe>>(
      {{delayed, "delayed"}, {current, "current"}, {blockwise, "blockwise"}, {mxfp8, "mxfp8"}});
}

constexpr auto names_of(MixerKernels) {
  using enum MixerKernels;
  return std::to_array<Named<MixerKernels>>({{fused, "fused"}, {torch, "torch"}});
}

constexpr auto names_of(RecomputedModule) {
  using enum RecomputedModule;
  return std::to_array<Named<RecomputedModule>>({{core_attn, "core_attn"},
                                                 {layernorm, "layernorm"},
                                                 {mla_up_proj, "mla_up_proj"},
                                                 {moe_act, "moe_act"},
                                                 {mlp, "mlp"},
                                                 {shared_experts, "shared_experts"},
                                                 {moe, "moe"}});
}

constexpr auto names_of(GraphScope) {
  using enum GraphScope;
  return std::to_array<Named<GraphScope>>({{attn, "attn"},
                                           {mlp, "mlp"},
                                           {moe_router, "moe_router"},
                                           {moe_preprocess, "moe_preprocess"},
                                           {moe, "moe"},
                                           {full_iteration, "full_iteration"}});
}

}  // namespace rankcast
