"""A Triton kernel has named arguments, but no FLOPs. Only Inductor's say which of them are written."""

from __future__ import annotations

from typing import Any

import torch

from rankcast_dry.null_gpu.tensors import fill_unknown, has_bytes, is_small, on_device, unobserved
from rankcast_dry.protocol import Json
from rankcast_dry.recording.journal import journal
from rankcast_dry.recording.kernels import attention, operand_of


def _access(argument: str) -> str:
    return "write" if argument.startswith("out_ptr") else "update" if argument.startswith("in_out_ptr") else "read"


def _flex_attention(tensors: dict[str, torch.Tensor]) -> Json:
    journal.assumptions.add("flex attention is priced as causal, whatever its mask")
    query, key, value = (list(tensors[f"arg_{name}"].transpose(1, 2).shape) for name in "QKV")
    return attention(query, key, value, "arg_DO" in tensors, causal=True) | {"implementation": "flash"}


def note_launch(name: str, arguments: dict[str, Any]) -> None:
    with unobserved():
        tensors = {key: value for key, value in arguments.items() if on_device(value) and has_bytes(value)}
        for key, tensor in tensors.items():
            if _access(key) != "read" and is_small(tensor):
                fill_unknown(tensor)
        if not journal.tracing or not tensors:
            return
        is_attention = all(f"arg_{name}" in tensors and tensors[f"arg_{name}"].dim() == 4 for name in "QKV")
        kernel = _flex_attention(tensors) if is_attention else {"kernel": "elementwise"}
        operands = [operand_of(tensor, _access(key)) for key, tensor in tensors.items()]
        journal.operation(kernel | {"name": name, "operands": operands}, torch.cuda.current_stream().cuda_stream)
