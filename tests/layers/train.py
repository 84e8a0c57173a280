"""Trains a scenario's model in pure bf16 on one GPU, with the real libraries: train.py SCENARIO.json

record.py runs it under `rankcast dry-run`.
"""

import json
import sys
import tempfile
from pathlib import Path

import torch
import transformers

job = json.loads(Path(sys.argv[1]).read_text())
config = transformers.CONFIG_MAPPING[job["model"]["model_type"]].from_dict(job["model"])
with torch.device("cuda"):
    model = transformers.AutoModelForCausalLM.from_config(
        config, dtype=torch.bfloat16, attn_implementation=job.get("attention", "sdpa")
    ).train()
ids = torch.full((job["micro_batch"], job["seq_len"]), 3)


def train_with_trainer():
    optimizer = {"adamw_8bit": "adamw_bnb_8bit"}.get(job["optimizer"], job["optimizer"])
    arguments = transformers.TrainingArguments(
        tempfile.mkdtemp(), max_steps=8, per_device_train_batch_size=len(ids), optim=optimizer, save_strategy="no"
    )
    transformers.Trainer(model, arguments, train_dataset=[{"input_ids": ids[0], "labels": ids[0]}] * 64).train()


def train_in_loop():
    muon = job.get("optimizer") == "muon"
    orthogonal = {name for name, each in model.named_parameters() if muon and each.ndim == 2 and ".layers." in name}
    rest = [each for name, each in model.named_parameters() if name not in orthogonal]
    optimizers = [torch.optim.AdamW(rest, fused=True)]
    if muon:
        optimizers.append(torch.optim.Muon([model.get_parameter(name) for name in sorted(orthogonal)]))
    batch = {"input_ids": ids, "labels": ids}
    if job.get("packing"):
        batch["position_ids"] = (torch.arange(job["seq_len"]) % job["lengths"]).expand_as(ids)
    for _ in range(8):
        model(**{name: each.cuda() for name, each in batch.items()}, use_cache=False).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        for optimizer in optimizers:
            optimizer.step()
        model.zero_grad()


train_with_trainer() if job.get("training_loop") == "transformers" else train_in_loop()
