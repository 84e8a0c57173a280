"""torch.distributed.pipelining in two stages, which ask each other for shapes, with tensor parallelism in each."""

import torch
import torch.distributed as dist
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch.distributed.tensor import parallel

WIDTH, MICRO_BATCHES = 2048, 4

dist.init_process_group("nccl")
mesh = dist.init_device_mesh("cuda", (2, dist.get_world_size() // 2), mesh_dim_names=("pp", "tp"))
index = mesh["pp"].get_local_rank()
block = torch.nn.Sequential(torch.nn.Linear(WIDTH, 4 * WIDTH), torch.nn.GELU(), torch.nn.Linear(4 * WIDTH, WIDTH))
plan = {"0": parallel.ColwiseParallel(), "2": parallel.RowwiseParallel()}
parallel.parallelize_module(block.cuda(), mesh["tp"], plan)
model = torch.nn.Sequential(torch.nn.Embedding(1000, WIDTH), block) if index == 0 else block
stage = PipelineStage(model.cuda(), index, 2, torch.device("cuda"), group=mesh["pp"].get_group())
schedule = Schedule1F1B(stage, MICRO_BATCHES, loss_fn=torch.nn.functional.mse_loss)
optimizer = torch.optim.SGD(model.parameters(), foreach=False)
for _ in range(5):
    if index == 0:
        schedule.step(torch.randint(1000, (MICRO_BATCHES, 1024), device="cuda"))
    else:
        schedule.step(target=torch.zeros(MICRO_BATCHES, 1024, WIDTH, device="cuda"))
    optimizer.step()
    optimizer.zero_grad()
