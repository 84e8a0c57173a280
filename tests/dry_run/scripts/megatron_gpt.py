"""megatron-core without Transformer Engine: megatron_gpt.py TP PP EP"""

import sys

import torch

if not hasattr(torch.jit, "script"):  # megatron-core 0.16 uses it, and torch 2.16 has none
    torch.jit.script = lambda function: function

from megatron.core import distributed, optimizer, parallel_state, pipeline_parallel, tensor_parallel
from megatron.core.models.gpt import GPTModel, gpt_layer_specs
from megatron.core.transformer import TransformerConfig
from megatron.core.transformer.moe import moe_utils

moe_utils.te_general_gemm = None  # undefined without Transformer Engine
LENGTH, VOCABULARY = 1024, 8192
tp, pp, ep = map(int, sys.argv[1:])
experts = 8 if ep > 1 else None

torch.distributed.init_process_group("nccl")
parallel_state.initialize_model_parallel(tp, pp, expert_model_parallel_size=ep)
tensor_parallel.model_parallel_cuda_manual_seed(0)
config = TransformerConfig(
    num_layers=4,
    hidden_size=1024,
    num_attention_heads=8,
    bf16=True,
    params_dtype=torch.bfloat16,
    pipeline_dtype=torch.bfloat16,
    add_bias_linear=False,
    tensor_model_parallel_size=tp,
    pipeline_model_parallel_size=pp,
    expert_model_parallel_size=ep,
    num_moe_experts=experts,
    moe_token_dispatcher_type="alltoall",
    finalize_model_grads_func=distributed.finalize_model_grads,
)
ends = {
    "pre_process": parallel_state.is_pipeline_first_stage(),
    "post_process": parallel_state.is_pipeline_last_stage(),
}
model = (
    GPTModel(config, gpt_layer_specs.get_gpt_layer_local_spec(experts), VOCABULARY, LENGTH, **ends).cuda().bfloat16()
)
model = distributed.DistributedDataParallel(
    config, distributed.DistributedDataParallelConfig(use_distributed_optimizer=True), model
)
settings = optimizer.OptimizerConfig(lr=1e-4, bf16=True, params_dtype=torch.bfloat16, use_distributed_optimizer=True)
adam = optimizer.get_megatron_optimizer(settings, [model])
tokens = torch.randint(VOCABULARY, (1, LENGTH), device="cuda")
positions = torch.arange(LENGTH, device="cuda")[None]
mask = torch.ones(1, 1, LENGTH, LENGTH, dtype=torch.bool, device="cuda").triu(1)


def forward(_, part):
    return part(tokens, positions, mask, labels=tokens), lambda losses: (losses.mean(), {})


for _ in range(5):
    model.zero_grad_buffer()
    adam.zero_grad()
    pipeline_parallel.get_forward_backward_func()(
        forward_step_func=forward,
        data_iterator=None,
        model=[model],
        num_microbatches=4,
        seq_length=LENGTH,
        micro_batch_size=1,
    )
    adam.step()
