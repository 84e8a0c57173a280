"""A small model in a plain loop, with one twist that its arguments name."""

import os
import sys

import torch
import torch.distributed as dist

twists = set(sys.argv[1:])
device = "cpu" if "on-cpu" in twists else "cuda"
if "expandable" in twists:
    os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
if "RANK" in os.environ:
    dist.init_process_group("nccl")
model = torch.nn.Sequential(
    torch.nn.Embedding(1000, 512), torch.nn.Linear(512, 2048), torch.nn.GELU(), torch.nn.Linear(2048, 1000)
).to(device)
if dist.is_initialized():
    model = torch.nn.parallel.DistributedDataParallel(model)
forward = torch.compile(model) if "compile" in twists else model
optimizer = torch.optim.AdamW(model.parameters(), fused=True, capturable="graph" in twists)
tokens = torch.randint(1000, (4, 512), device=device)
scaler = torch.amp.GradScaler(enabled="fp16" in twists)
kept = []


def step():
    with torch.autocast("cuda", torch.float16, enabled="fp16" in twists):
        logits = forward(tokens)
    if "huge" in twists:
        logits = logits + torch.zeros(21 << 30, device="cuda").sum()  # too large
    if "leak" in twists:
        kept.append(logits.detach())
    loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), tokens.flatten())
    scaler.scale(loss).backward()
    if "no-optimizer" not in twists:
        scaler.step(optimizer)
        scaler.update()
    optimizer.zero_grad()


if "graph" in twists:
    step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
for number in range(2 if "two-steps" in twists else 10**9):
    if "raise" in twists and number == 2:
        raise ValueError("a bad batch")
    graph.replay() if "graph" in twists else step()
