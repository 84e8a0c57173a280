# DeepSeek-V3 as DeepSeek trained it (arXiv 2412.19437), which took 19.9 s a step (arXiv 2505.09343, table 4).
# Their trainer is their own; Megatron is the nearest framework, and warns of what its release lacks.
format: 1
model: deepseek-v3
machine: h800-sxm
framework: megatron
gpus: 2048
pp: 16
ep: 64
schedule: dualpipe
a2a_overlap: true
dispatcher: deepep
dispatch_dtype: fp8
zero_stage: 1
overlap_comm: true
seq_len: 4096
micro_batch: 1
global_batch: 15360
mtp_layers: 1
precision: fp8
fp8_recipe: blockwise
fp8_params: true
fp8_swiglu_input: true
moment_dtype: bf16
attention: flash
loss: fused_ce
recompute_modules: [layernorm, mla_up_proj, moe_act]
allocator: expandable_segments
