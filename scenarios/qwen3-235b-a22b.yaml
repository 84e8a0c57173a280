# Qwen3-235B-A22B on 256 H100s, in the layout of yanring/Megatron-MoE-ModelZoo, which took 15.2 s a step.
format: 1
model: qwen3-235b-a22b
machine: dgx-h100
framework: megatron
gpus: 256
tp: 2
pp: 8
vpp: 4
ep: 32
expert_tp: 1
sequence_parallel: true
tp_overlap: true
dispatcher: deepep
a2a_overlap: true
cuda_graphs: [moe_router, moe_preprocess]
zero_stage: 1
overlap_comm: true
seq_len: 4096
micro_batch: 1
global_batch: 2048
attention: flash
loss: fused_ce
recompute_modules: [layernorm, moe_act]
allocator: expandable_segments
