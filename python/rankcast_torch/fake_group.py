"""PyTorch's fake process group, on which one process runs as rank 0 of many."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch.testing._internal.distributed.fake_pg import FakeStore  # importing it registers the backend

_OVERRIDES = torch.library.Library("c10d", "IMPL")


def _reduce_scatter(
    kernel: Any, keys: Any, output: torch.Tensor, whole: torch.Tensor, *args: Any, **kwargs: Any
) -> Any:
    output.copy_(whole.view(-1)[: output.numel()].view_as(output))
    return kernel.call_boxed(keys, output, whole, *args, **kwargs)


def join_fake_group(size: int) -> None:
    dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=size)
    # The fake reduce-scatter leaves its output unset. NaN would spread to the weights, and change routing and power.
    for key in ("CPU", "CUDA"):
        kernel = torch.library.get_kernel("c10d::_reduce_scatter_base_", key)
        _OVERRIDES.impl("_reduce_scatter_base_", partial(_reduce_scatter, kernel), key, with_keyset=True)
