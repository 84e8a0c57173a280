"""Trains a rankcast scenario with the real libraries, as their tutorials do: train.py SCENARIO.json

It knows nothing of dry runs. The model is a config.json without weights, and the data is made up.
"""

import contextlib
import json
import os
import sys
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
import transformers
from torch.distributed import fsdp

STEPS = 5


def load_model(job, folder):
    Path(folder, "config.json").write_text(json.dumps(job["model"]))
    options = {"attn_implementation": job.get("attention", "sdpa")}
    if job.get("experts") == "loop":
        options["experts_implementation"] = "eager"
    if job.get("quantize"):
        four_bits = transformers.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_compute_dtype=torch.bfloat16)
        options |= {"quantization_config": four_bits, "device_map": {"": 0}}
    in_16_bits = job.get("precision") == "bf16_pure" or "lora_rank" in job or "deepspeed" in job
    dtype = torch.bfloat16 if in_16_bits else torch.float32
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype, **options).train()
    model.config.use_cache = False
    if "lora_rank" not in job:
        return model
    import peft

    return peft.get_peft_model(model, peft.LoraConfig(r=job["lora_rank"], target_modules="all-linear"))


def sample(job):
    tokens = [3 + index % 97 for index in range(job["seq_len"])]
    return {"input_ids": tokens, "labels": tokens}


def wrap(model, job):
    layers = [module for module in model.modules() if type(module).__name__ in model._no_split_modules]
    mixed = {"param_dtype": torch.bfloat16, "reduce_dtype": torch.bfloat16}
    reshards = job.get("zero_stage", 3) == 3
    if job["framework"] == "ddp":
        return torch.nn.parallel.DistributedDataParallel(model.cuda()) if job["gpus"] > 1 else model.cuda()
    if job["framework"] == "fsdp1":
        return fsdp.FullyShardedDataParallel(
            model,
            auto_wrap_policy=fsdp.wrap.ModuleWrapPolicy({type(layers[0])}),
            sharding_strategy=fsdp.ShardingStrategy["FULL_SHARD" if reshards else "SHARD_GRAD_OP"],
            mixed_precision=fsdp.MixedPrecision(**mixed),
            device_id=0,
            use_orig_params=True,
        )
    for layer in layers:
        fsdp.fully_shard(layer, reshard_after_forward=reshards, mp_policy=fsdp.MixedPrecisionPolicy(**mixed))
    return fsdp.fully_shard(model, mp_policy=fsdp.MixedPrecisionPolicy(**mixed))


def train_in_loop(job, folder):
    if job["gpus"] > 1:
        dist.init_process_group("nccl")
    model = load_model(job, folder)
    if job.get("recompute") == "full":
        model.gradient_checkpointing_enable({"use_reentrant": False})
    model = wrap(model, job)
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, **{job.get("optimizer", "adamw_fused").removeprefix("adamw_"): True})
    clip = getattr(model, "clip_grad_norm_", lambda norm: torch.nn.utils.clip_grad_norm_(trained, norm))
    batch = {key: torch.tensor([value] * job["micro_batch"]).cuda() for key, value in sample(job).items()}
    is_ddp, passes = job["framework"] == "ddp", job.get("grad_accum", 1)
    for _ in range(STEPS):
        for index in range(passes):
            with model.no_sync() if is_ddp and job["gpus"] > 1 and index < passes - 1 else contextlib.nullcontext():
                with torch.autocast("cuda", torch.bfloat16, enabled=is_ddp and "precision" not in job):
                    loss = model(**batch).loss
                loss.backward()
        clip(1.0)
        optimizer.step()
        optimizer.zero_grad()


def train_in_trainer(job, folder):
    passes = job.get("grad_accum", 1)
    arguments = {
        "output_dir": os.path.join(folder, "output"),
        "max_steps": STEPS,
        "report_to": "none",
        "per_device_train_batch_size": job["micro_batch"],
        "gradient_accumulation_steps": passes,
        "gradient_checkpointing": job.get("recompute") == "full",
        "bf16": "precision" not in job,
        "fp16": job.get("precision") == "fp16",
        "deepspeed": job.get("deepspeed"),
        "use_liger_kernel": job.get("kernels") == "fused",
    }
    if job["framework"] == "fsdp2":
        arguments |= {"fsdp": True, "fsdp_config": {"version": 2}}
    samples = [sample(job)] * (STEPS * passes * job["micro_batch"] * job["gpus"])
    arguments = transformers.TrainingArguments(**arguments)  # first, so that ZeRO-3 builds the model sharded
    transformers.Trainer(load_model(job, folder), arguments, train_dataset=samples).train()


if __name__ == "__main__":
    scenario = json.loads(Path(sys.argv[1]).read_text())
    with tempfile.TemporaryDirectory() as scratch:
        (train_in_trainer if scenario.get("trainer") else train_in_loop)(scenario, scratch)
