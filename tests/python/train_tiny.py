"""Trains a tiny Llama on the CPU, under torchrun: train_tiny.py engine|pipeline|trainer|both probed|plain"""

import functools
import json
import sys
from pathlib import Path

import rankcast
import torch
import transformers

STEPS = 6
DEEPSPEED = {
    "train_micro_batch_size_per_gpu": 2,
    "gradient_accumulation_steps": 2,
    "zero_optimization": {"stage": 2, "reduce_bucket_size": 10_000},
}


def start_deepspeed():
    import deepspeed

    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # minutes to compile, and not needed
    deepspeed.init_distributed("gloo")
    return deepspeed


def train_in_pipeline(model, tokens, attach):
    deepspeed = start_deepspeed()
    stages = deepspeed.PipelineModule(
        [model.model.embed_tokens, model.lm_head], num_stages=2, loss_fn=lambda logits, _: logits.square().mean()
    )
    config = DEEPSPEED | {"zero_optimization": {"stage": 0}}
    engine, *_ = deepspeed.initialize(model=stages, optimizer=torch.optim.AdamW(stages.parameters()), config=config)
    attach(engine, model="tiny.json")
    batches = ((batch, batch) for batch in tokens.view(-1, 2, 32))
    for _ in range(STEPS):
        engine.train_batch(batches)


def train_with_engine(model, tokens, attach):
    optimizer = torch.optim.AdamW(model.parameters())
    engine, *_ = start_deepspeed().initialize(model=model, optimizer=optimizer, config=DEEPSPEED)
    attach(engine)
    for batch in tokens.view(-1, 2, 2, 32)[:, torch.distributed.get_rank()]:
        engine.backward(engine(input_ids=batch, labels=batch).loss)
        engine.step()
    assert "step" not in vars(engine)


def train_with_trainer(model, tokens, attach, **backend):
    if "deepspeed" in backend:
        start_deepspeed()
    arguments = transformers.TrainingArguments(
        "output",
        per_device_train_batch_size=2,
        gradient_accumulation_steps=2,
        max_steps=STEPS,
        save_strategy="no",
        **backend,
    )
    trainer = transformers.Trainer(model, arguments, train_dataset=[{"input_ids": t, "labels": t} for t in tokens])
    attach(trainer)
    trainer.train()


def attach_twice(target, **keys):
    for _ in range(2):
        rankcast.probe.attach(target, "run.json", warmup=2, steps=3, **keys)


if __name__ == "__main__":
    torch.manual_seed(0)
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**json.loads(Path("tiny.json").read_text())))
    train = {
        "engine": train_with_engine,
        "pipeline": train_in_pipeline,
        "trainer": functools.partial(train_with_trainer, use_cpu=True, ddp_backend="gloo"),
        "both": functools.partial(train_with_trainer, deepspeed=DEEPSPEED),
    }[sys.argv[1]]
    train(model, torch.randint(256, (STEPS * 8, 32)), attach_twice if sys.argv[2] == "probed" else lambda _, **__: None)
    assert not any("rankcast" in str(hook) for hook in model._forward_pre_hooks.values())
    if torch.distributed.get_rank() == 0:
        Path(f"{sys.argv[2]}.bytes").write_bytes(model.lm_head.weight.detach().numpy().tobytes())
    torch.distributed.destroy_process_group()
