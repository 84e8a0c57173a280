"""Jobs that both a scenario and scripts/train.py can express."""

LLAMA = {
    "model_type": "llama",
    "hidden_size": 2048,
    "intermediate_size": 5632,
    "num_hidden_layers": 4,
    "num_attention_heads": 16,
    "num_key_value_heads": 4,
    "vocab_size": 32000,
    "max_position_embeddings": 8192,
    "tie_word_embeddings": False,
}
MIXTRAL = LLAMA | {"model_type": "mixtral", "num_hidden_layers": 2, "num_local_experts": 8, "num_experts_per_tok": 2}
GPT2 = {"model_type": "gpt2", "n_embd": 1024, "n_layer": 4, "n_head": 16, "n_positions": 2048, "vocab_size": 32000}
PURE = {"precision": "bf16_pure"}


def job(framework, gpus, **keys):
    usual = {"model": LLAMA, "machine": "dgx-h100", "seq_len": 2048, "micro_batch": 2}
    return usual | {"framework": framework, "gpus": gpus} | keys


def trainer(framework, gpus, **keys):
    return job(framework, gpus, trainer=True, **keys)


def zero(stage, gpus=8, offload=(), **keys):
    automatic = ["train_micro_batch_size_per_gpu", "train_batch_size", "gradient_accumulation_steps"]
    settings = {"stage": stage} | {f"offload_{what}": {"device": "cpu", "pin_memory": True} for what in offload}
    config = dict.fromkeys([*automatic, "gradient_clipping"], "auto") | {
        keys.get("precision", "bf16"): {"enabled": True}
    }
    return trainer("deepspeed", gpus, deepspeed=config | {"zero_optimization": settings}, **keys)


JOBS = {
    "one-gpu": job("ddp", 1, **PURE),
    "autocast": job("ddp", 1),
    "fp32": job("ddp", 1, precision="fp32", model=LLAMA | {"num_key_value_heads": 16}),
    "host-bound": job(
        "ddp", 1, seq_len=128, micro_batch=1, model=LLAMA | {"hidden_size": 256, "intermediate_size": 704}
    ),
    "recompute": job("ddp", 1, recompute="full", **PURE),
    "eager-attention": job("ddp", 1, attention="eager", **PURE),
    "foreach": job("ddp", 1, optimizer="adamw_foreach", **PURE),
    "qwen3": job("ddp", 1, model=LLAMA | {"model_type": "qwen3", "head_dim": 128}, **PURE),
    "gpt2": job("ddp", 1, model=GPT2, **PURE),
    "mixtral": job("ddp", 1, model=MIXTRAL, **PURE),
    "ddp": job("ddp", 8),
    "ddp-accumulation": job("ddp", 16, grad_accum=3),
    "fsdp1": job("fsdp1", 8),
    "fsdp1-zero2": job("fsdp1", 8, zero_stage=2),
    "fsdp2": job("fsdp2", 8),
    "fsdp2-nodes": job("fsdp2", 32, recompute="full", grad_accum=2),
    "fsdp2-mixtral": job("fsdp2", 8, model=MIXTRAL),
    "trainer": trainer("ddp", 1),
    "trainer-ddp": trainer("ddp", 8),
    "trainer-lora": trainer("ddp", 8, lora_rank=16),
    "zero1": zero(1),
    "zero2": zero(2),
    "zero3": zero(3),
    "zero3-nodes": zero(3, 16, recompute="full", grad_accum=2),
    "zero2-offload": zero(2, offload=["optimizer"]),
    "zero3-offload": zero(3, offload=["optimizer", "param"]),
}
