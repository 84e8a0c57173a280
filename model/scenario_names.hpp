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

constexpr auto names_of(Runtime) {
  using enum Runtime;
  return std::to_array<Named<Runtime>>({{torch, "torch"}, {native, "native"}});
}

constexpr auto names_of(AllocatorMode) {
  using enum AllocatorMode;
  return std::to_array<Named<AllocatorMode>>({{standard, "default"}, {expandable_segments, "expandable_segments"}});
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

constexpr auto names_of(AttentionKind) {
  using enum AttentionKind;
  return std::to_array<Named<AttentionKind>>(
      {{sdpa, "sdpa"}, {flash, "flash"}, {flash3, "flash3"}, {eager, "eager"}, {fused_softmax, "fused_softmax"}});
}

constexpr auto names_of(Kernels) {
  using enum Kernels;
  return std::to_array<Named<Kernels>>({{eager, "eager"}, {fused, "fused"}, {compiled, "compiled"}});
}

constexpr auto names_of(LossKind) {
  using enum LossKind;
  return std::to_array<Named<LossKind>>(
      {{hf, "hf"}, {fused_ce, "fused_ce"}, {fused_linear_ce, "fused_linear_ce"}, {vocab_parallel, "vocab_parallel"}});
}

constexpr auto names_of(Recompute) {
  using enum Recompute;
  return std::to_array<Named<Recompute>>({{none, "none"}, {selective, "selective"}, {full, "full"}});
}

constexpr auto names_of(OptimizerKind) {
  using enum OptimizerKind;
  return std::to_array<Named<OptimizerKind>>({{adamw_fused, "adamw_fused"},
                                              {adamw_foreach, "adamw_foreach"},
                                              {adamw_loop, "adamw_loop"},
                                              {adamw_8bit, "adamw_8bit"},
                                              {lion, "lion"},
                                              {sgd, "sgd"}});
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
  return std::to_array<Named<Objective>>({{lm, "lm"}, {dpo, "dpo"}});
}

}  // namespace rankcast
