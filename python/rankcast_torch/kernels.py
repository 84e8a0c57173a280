"""PyTorch's kernels for the probes of worker/probe.cpp, on the operands that are listed there.

Each function takes a probe and returns one call, bound to operands that no recent call has read.
"""

from __future__ import annotations

import contextlib
import functools
import importlib.util
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from rankcast_torch import mixers
from rankcast_torch.cold_memory import ColdMemory
from rankcast_torch.device import DTYPES
from rankcast_torch.protocol import Json, Unavailable

Call = Callable[[], object]

TABLE_ROWS = 2048
SORTED_KEYS = 8
aten = torch.ops.aten


def matmul(probe: Json, memory: ColdMemory) -> Call:
    m, n, k, layout = probe["rows"], probe["columns"], probe["depth"], probe["layout"]
    if probe["dtype"] == "fp8" and torch.cuda.get_device_capability() < (8, 9):
        raise Unavailable("this GPU has no fp8 units")
    take = partial(memory.take, DTYPES[probe["dtype"]])
    a = take(k, m).t() if layout == "at_b" else take(m, k)
    b = take(n, k).t() if layout == "a_bt" else take(k, n)
    if probe["dtype"] != "fp8":
        return partial(torch.mm, a, b)
    scale = torch.ones((), device=a.device)
    return partial(torch._scaled_mm, a, b, scale, scale, out_dtype=torch.bfloat16)


def grouped_matmul(probe: Json, memory: ColdMemory) -> Call:
    groups, rows, n, k = probe["batch"], probe["rows"], probe["columns"], probe["depth"]
    take = partial(memory.take, DTYPES[probe["dtype"]])
    if probe["layout"] == "at_b":
        a, b = take(groups * rows, n).t(), take(groups * rows, k)
    else:
        a, b = take(groups * rows, k), take(groups, n, k).mT if probe["layout"] == "a_bt" else take(groups, k, n)
    ends = torch.arange(rows, groups * rows + 1, rows, dtype=torch.int32, device=a.device)
    return partial(functional.grouped_mm, a, b, offs=ends)


def _attention_function(kind: str) -> Callable[..., torch.Tensor]:
    """Of tensors laid out as the projections leave them: batch, tokens, heads, width."""
    if kind == "flash" and importlib.util.find_spec("flash_attn"):
        return partial(importlib.import_module("flash_attn").flash_attn_func, causal=True)
    backend = {"flash": SDPBackend.FLASH_ATTENTION, "flash3": SDPBackend.CUDNN_ATTENTION}.get(kind)
    if backend and torch.cuda.get_device_capability() < (8, 0):
        raise Unavailable("FlashAttention and cuDNN's attention need compute capability 8.0")

    def attend(*inputs: torch.Tensor) -> torch.Tensor:
        with sdpa_kernel(backend) if backend else contextlib.nullcontext():
            heads_first = (each.transpose(1, 2) for each in inputs)
            return functional.scaled_dot_product_attention(*heads_first, is_causal=True).transpose(1, 2)

    return attend


def attention(probe: Json, memory: ColdMemory) -> Call:
    take = partial(memory.take, DTYPES[probe["dtype"]], probe["batch"], probe["rows"], probe["columns"], probe["depth"])
    attend = _attention_function(probe["attention"])
    inputs = [take().detach().requires_grad_() for _ in range(3)]  # so that forward saves what backward needs
    if probe["direction"] == "forward":
        return partial(attend, *inputs)
    return partial(torch.autograd.grad, attend(*inputs), inputs, take(), retain_graph=True)


def chosen_attention(device: torch.device) -> str:
    """The backend that scaled_dot_product_attention picks for a usual layer in training."""
    dtype = torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    query = torch.zeros(1, 8, 2048, 128, dtype=dtype, device=device, requires_grad=True)
    return str(SDPBackend(torch._fused_sdp_choice(query, query, query, is_causal=True)).name).lower()


def _fused_adamw(dtype: torch.dtype, elements: int, memory: ColdMemory) -> Call:
    tensors = [[memory.take(dtype, elements, use=use)] for use in ("weights", "gradients", "first", "second")]
    step = torch.full((), 100.0, device=memory.device.torch)
    settings = {"lr": 1e-9, "beta1": 0.9, "beta2": 0.999, "weight_decay": 0.0, "eps": 1e-8}
    return partial(torch._fused_adamw_, *tensors, [], [step], **settings, amsgrad=False, maximize=False)


def streaming(probe: Json, memory: ColdMemory) -> Call:
    """Where eager models use a kind in two ways, `direction` chooses."""
    if probe["streaming"] in mixers.FORWARD_PASSES:
        return mixers.both_passes(probe, memory)
    dtype, rows, width = DTYPES[probe["dtype"]], probe["rows"], probe["columns"]
    forward, device = probe["direction"] == "forward", memory.device.torch
    take = partial(memory.take, dtype)
    x = take(rows, width)

    def like_x() -> torch.Tensor:
        return take(rows, width)

    def indices(distinct: int, count: int = rows) -> torch.Tensor:
        return torch.randint(distinct, (count,), device=device)

    def layer_norm_backward() -> Call:
        weight = take(width)
        _, mean, deviation = torch.native_layer_norm(x, [width], weight, None, 1e-5)
        operands = like_x(), x, [width], mean, deviation, weight, None, [True, True, False]
        return partial(aten.native_layer_norm_backward.default, *operands)

    calls: dict[str, Callable[[], Call]] = {
        "pointwise": lambda: partial(torch.mul, x, like_x()),
        "broadcast": lambda: partial(torch.mul, x, take(width) if forward else take(rows, 1)),
        "reduction": lambda: partial(torch.sum, x, -1),
        "softmax": lambda: (
            partial(torch.log_softmax, x, -1)
            if forward
            else partial(torch._log_softmax_backward_data, like_x(), x, -1, dtype)
        ),
        "indexed": lambda: (
            partial(x.__getitem__, indices(rows))
            if forward
            else partial(memory.take(dtype, rows, width, use="sums").index_put_, (indices(rows),), x, True)
        ),
        "sort": lambda: partial(torch.sort, indices(SORTED_KEYS, rows * SORTED_KEYS)),
        "fill": lambda: partial(torch.zeros_like, x),
        "copy": lambda: x.clone,
        "convert": lambda: partial(x.to, torch.bfloat16 if dtype == torch.float32 else torch.float32),
        "add": lambda: partial(torch.add, x, like_x()),
        "strided_copy": lambda: x.view(rows, 2, -1).transpose(0, 1).contiguous,
        "add_bias": lambda: partial(torch.add, x, take(width)),
        "column_sum": lambda: partial(torch.sum, x, 0),
        "embed": lambda: partial(torch.embedding, take(TABLE_ROWS, width), indices(TABLE_ROWS)),
        "embed_backward": lambda: partial(aten.embedding_dense_backward, x, indices(4 * rows), 4 * rows, -1, False),
        "normalize": lambda: partial(torch.native_layer_norm, x, [width], take(width), None, 1e-5),
        "normalize_backward": layer_norm_backward,
        "gelu": lambda: partial(functional.silu, x),  # the curve prices every activation, and most models use SiLU
        "gelu_backward": lambda: partial(aten.silu_backward.default, like_x(), x),
        "sum_squares": lambda: partial(torch._foreach_norm, [x]),
        "optimizer": lambda: _fused_adamw(dtype, rows * width, memory),
    }
    return calls[probe["streaming"]]()


@functools.cache
def _cpu_adam(elements: int) -> Any:
    from deepspeed.ops.adam import DeepSpeedCPUAdam

    weights = torch.nn.Parameter(torch.ones(elements))
    weights.grad = torch.full_like(weights, 0.01)
    return DeepSpeedCPUAdam([weights], lr=1e-9)


def host_adam(probe: Json, _: ColdMemory) -> Call:
    if not importlib.util.find_spec("deepspeed"):
        raise Unavailable("DeepSpeed is not installed (pip install deepspeed)")
    step: Call = _cpu_adam(probe["rows"] * probe["columns"]).step
    return step
