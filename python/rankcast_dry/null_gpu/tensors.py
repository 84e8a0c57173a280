"""Which tensors hold values. Indices, masks and scalars do, since control flow reads them; activations do not."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import torch

from rankcast_dry.null_gpu import runtime

MOST_INTEGERS = 1 << 23  # a mask of 32,768 tokens by 256 experts
_MOST_BYTES = 1 << 20  # larger tensors of bytes are quantised weights
_FEW_FLOATS = 16  # losses, norms and flags
_MOST_FLOATS = 1 << 16  # for those made only from tensors that hold values
_LEAST_HOLLOW_FLOATS = 1 << 17

_PLAIN = (torch.Tensor, torch.nn.Parameter)
_BYTES = (torch.uint8, torch.int8)


@contextlib.contextmanager
def unobserved() -> Iterator[None]:
    """Work on the side, which neither the recording nor autograd sees."""
    with runtime.muted(), torch._C.DisableTorchFunction(), torch.no_grad(), torch._C._DisableAutocast():
        torch._C._autograd._enable_record_function(False)
        try:
            yield
        finally:
            torch._C._autograd._enable_record_function(True)


def local(value: Any) -> Any:
    """This rank's part of a DTensor, or the result inside a functional collective's wrapper."""
    if isinstance(value, torch.Tensor) and type(value) not in _PLAIN:
        return getattr(value, "_local_tensor" if hasattr(type(value), "_local_tensor") else "elem", value)
    return value


def on_device(value: Any) -> bool:
    return type(value) in _PLAIN and value.is_cuda


def is_float(tensor: torch.Tensor) -> bool:
    return bool(tensor.dtype.is_floating_point or tensor.dtype.is_complex)


def distinct_elements(sizes: list[int], strides: list[int]) -> int:
    return math.prod(size if stride else min(size, 1) for size, stride in zip(sizes, strides, strict=False))


def is_small(tensor: torch.Tensor) -> bool:
    most = _MOST_FLOATS if is_float(tensor) else _MOST_BYTES if tensor.dtype in _BYTES else MOST_INTEGERS
    return tensor.numel() <= most or (0 in tensor.stride() and distinct_elements(tensor.shape, tensor.stride()) <= most)


def has_bytes(tensor: torch.Tensor) -> bool:
    """Not so a placeholder, or a parameter whose storage a sharding framework has freed."""
    try:
        return bool(tensor.numel() > 0 and tensor.untyped_storage().data_ptr() != 0)
    except RuntimeError:
        return False


def is_hollow(tensor: torch.Tensor) -> bool:
    """Of a CPU tensor; see hollow.py."""
    return tensor.numel() >= _LEAST_HOLLOW_FLOATS and is_float(tensor)


def holds_values(tensor: torch.Tensor) -> bool:
    if not on_device(tensor):
        return tensor.is_cpu and type(tensor) in _PLAIN and not is_hollow(tensor)
    if not has_bytes(tensor):
        return bool(tensor.numel() == 0)
    if is_float(tensor):
        return tensor.numel() <= _FEW_FLOATS or getattr(tensor.untyped_storage(), "computed", False)
    return is_small(tensor)


def host_view(tensor: torch.Tensor) -> torch.Tensor:
    """A CPU tensor over the same bytes: the null GPU's memory is the host's."""
    if tensor.is_cpu:
        return tensor
    storage = tensor.untyped_storage()
    memory = torch._C._construct_storage_from_data_pointer(storage.data_ptr(), torch.device("cpu"), storage.nbytes())
    view = torch.empty(0, dtype=tensor.dtype, device="cpu")
    return view.set_(memory, tensor.storage_offset(), tensor.shape, tensor.stride())


def fill_unknown(tensor: torch.Tensor, true: bool = False) -> None:
    """A loss or a norm reads 1, and a count or a flag 0, whatever the block held before."""
    tensor.untyped_storage().computed = False
    if holds_values(tensor):
        host_view(tensor).fill_(true or is_float(tensor))
