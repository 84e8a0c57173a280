"""Large floating CPU tensors, such as weights and offloaded state, are never read or written, and so take no memory.

Their operators are recorded as work of the host.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from rankcast_dry.null_gpu import runtime
from rankcast_dry.null_gpu.tensors import is_hollow
from rankcast_dry.recording.journal import journal
from rankcast_dry.recording.kernels import operand_of

_OVERWRITE = ("copy_", "fill_.Scalar", "zero_", "normal_", "uniform_")
_UPDATE = ("add_.Tensor", "mul_.Tensor", "div_.Tensor", "addcmul_", "addcdiv_", "lerp_.Scalar", "erfinv_", "clamp_")
_MAKE = ("cat", "linalg_vector_norm", "sqrt", "dot")

_overrides = torch.library.Library("aten", "IMPL")


def _is_hollow(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and is_hollow(value) and not runtime.thread.muted


def _note(name: str, args: Any, result: torch.Tensor, access: str) -> None:
    if journal.tracing:
        inputs = [operand_of(leaf) for leaf in tree_leaves(args) if isinstance(leaf, torch.Tensor)]
        kernel = {"kernel": "copy" if name == "copy_" else "elementwise", "name": f"aten::{name.split('.')[0]}"}
        journal.operation(kernel | {"operands": [*inputs, operand_of(result, access)]}, stream=None)


def _in_place(name: str, original: Callable[..., Any], target: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    if not _is_hollow(target):
        return original(target, *args, **kwargs)
    _note(name, args, target, "write" if name in _OVERWRITE else "update")
    return target


def _shape_only(name: str, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    if not any(map(_is_hollow, tree_leaves(args))):
        return original(*args, **kwargs)
    shapes = tree_map_only(torch.Tensor, lambda tensor: torch.empty_like(tensor, device="meta"), args)
    result = torch.empty_like(getattr(torch.ops.aten, name.split(".")[0])(*shapes, **kwargs), device="cpu")
    _note(name, args, result, "write")
    return result if _is_hollow(result) else result.fill_(1)


def _override(name: str, replacement: Callable[..., Any]) -> None:
    kernel = torch.library.get_kernel(f"aten::{name}", "CPU")
    takes_two_tensors = name == "copy_" or name.endswith(".Tensor")

    def as_tensor(value: Any) -> torch.Tensor:
        """A kernel in Python is handed a number where C++ has wrapped one."""
        if isinstance(value, torch.Tensor):
            return value
        return torch.tensor(value, dtype=torch.float64 if isinstance(value, float) else None, device="cpu")

    def call(keys: Any, *args: Any, **kwargs: Any) -> Any:
        with torch._C.DisableTorchFunction():
            args = tuple(map(as_tensor, args[:2])) + args[2:] if takes_two_tensors else args
            return replacement(name, functools.partial(kernel.call_boxed, keys), *args, **kwargs)

    _overrides.impl(name, call, "CPU", with_keyset=True)


def install() -> None:
    for name in (*_OVERWRITE, *_UPDATE):
        _override(name, _in_place)
    for name in _MAKE:
        _override(name, _shape_only)
