"""Repeats on the CPU the calls that make indices, masks and scalars, so that control flow which reads them works."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from rankcast_dry.null_gpu.routing import choose
from rankcast_dry.null_gpu.tensors import (
    MOST_INTEGERS,
    fill_unknown,
    has_bytes,
    holds_values,
    host_view,
    is_float,
    is_small,
    local,
    on_device,
    unobserved,
)

_IN_PLACE = re.compile(r"__setitem__|__i(?!nvert)\w+__|\w*[^_]_")
_SIZED_BY_VALUES = ("nonzero", "repeat_interleave.Tensor", "bincount", "_unique2", "unique_consecutive", "unique_dim")

_overrides = torch.library.Library("aten", "IMPL")


def _on_host(value: Any) -> Any:
    """An argument as the CPU should see it. Activations are fixed noise."""
    if isinstance(value, (torch.device, str)) and str(value).startswith("cuda"):
        return "cpu"
    value = local(value)
    if not on_device(value):
        return value
    if holds_values(value):
        return host_view(value)
    if value.numel() > MOST_INTEGERS:
        raise OverflowError("too large to compute on the host")
    return torch.rand(value.shape, generator=torch.Generator().manual_seed(0), device="cpu").to(value.dtype)


def _is_wanted(output: Any) -> bool:
    return on_device(output) and is_small(output) and has_bytes(output)


def _route(name: str, args: Sequence[Any], kwargs: dict[str, Any], chosen: torch.Tensor) -> bool:
    """Whether the call takes the largest of scores along their last dimension, as routers do."""
    if name not in ("topk", "argmax") or not args or not is_float(scores := local(args[0])) or scores.dim() < 2:
        return False
    position = 2 if name == "topk" else 1
    dimension = args[position] if len(args) > position else kwargs.get("dim", -1 if name == "topk" else None)
    if dimension not in (-1, scores.dim() - 1):
        return False
    tokens = scores.numel() // scores.shape[-1]
    host_view(chosen).copy_(choose(tokens, scores.shape[-1], chosen.numel() // tokens).reshape(chosen.shape))
    return True


def _compute(function: Any, name: str, args: Sequence[Any], kwargs: dict[str, Any], outputs: list[Any]) -> None:
    operands = [local(leaf) for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    in_place = kwargs.get("out") is not None or _IN_PLACE.fullmatch(name)
    storages = {
        operand.untyped_storage().data_ptr() for operand in operands if on_device(operand) and has_bytes(operand)
    }
    written = {
        index: output
        for index, output in enumerate(outputs)
        if _is_wanted(output) and (in_place or output.untyped_storage().data_ptr() not in storages)
    }
    exact = all(map(holds_values, operands))
    if not exact and len(outputs) - 1 in written and _route(name, args, kwargs, outputs[-1]):
        del written[len(outputs) - 1]
    if written and (exact or not all(map(is_float, written.values()))):
        with contextlib.suppress(OverflowError, RuntimeError, IndexError, TypeError, ValueError):
            on_cpu: Callable[..., Any] = (lambda tensor, *_, **__: tensor) if name == "cuda" else function
            values = on_cpu(*tree_map(_on_host, args), **tree_map(_on_host, kwargs))
            for index, output in written.items():
                if not in_place:
                    host_view(output).copy_(values[index] if isinstance(values, (tuple, list)) else values)
                output.untyped_storage().computed = exact
            return
    for output in written.values():
        fill_unknown(output, true=name in ("all", "isfinite"))


def provide_values(function: Any, name: str, args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> None:
    """After a call of PyTorch that launched something."""
    results = [args[0]] if name == "__setitem__" else result if isinstance(result, (tuple, list)) else [result]
    with torch._C.DisableTorchFunction():
        outputs = [local(output) for output in results]
        if "empty" in name or not any(map(_is_wanted, outputs)):
            return
    with unobserved():
        _compute(function, name, args, kwargs, outputs)


def _sized_by_values(operator: Any, *args: Any, **kwargs: Any) -> Any:
    def to_device(value: torch.Tensor) -> torch.Tensor:
        result = torch.empty_like(value, device="cuda")
        host_view(result).copy_(value)
        return result

    torch.cuda.current_stream().synchronize()  # as the real kernel does
    with unobserved():
        return tree_map_only(torch.Tensor, to_device, operator(*tree_map(_on_host, args), **tree_map(_on_host, kwargs)))


def install() -> None:
    """Operators whose result's size or truth depends on values are also called from C++, which no mode sees."""
    for name in (*_SIZED_BY_VALUES, "equal"):
        operator = getattr(torch.ops.aten, name.split(".")[0])
        _overrides.impl(name, functools.partial(_sized_by_values, operator), "CUDA")
