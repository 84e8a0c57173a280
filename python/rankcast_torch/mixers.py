"""The fused kernels of recurrent mixers, for mixer_probe in worker/probe.cpp.

Each is timed through both passes, on one sequence, with the arguments that transformers' modeling files give it.
"""

from __future__ import annotations

import importlib
import importlib.util
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from rankcast_torch.cold_memory import ColdMemory
from rankcast_torch.device import DTYPES
from rankcast_torch.protocol import Json, Unavailable

TAPS = 4


class Operands:
    def __init__(self, probe: Json, memory: ColdMemory) -> None:
        self.tokens, self.channels = probe["rows"], probe["columns"]
        self.trained: list[torch.Tensor] = []
        self._dtype, self._memory = DTYPES[probe["dtype"]], memory

    def _train(self, tensor: torch.Tensor) -> torch.Tensor:
        self.trained.append(tensor.detach().requires_grad_())
        return self.trained[-1]

    def normal(self, *shape: int) -> torch.Tensor:
        return self._train(self._memory.take(self._dtype, *shape))

    def shares(self, *shape: int) -> torch.Tensor:
        return self._train(self._memory.take(self._dtype, *shape, use="shares"))

    def rates(self, *shape: int) -> torch.Tensor:
        """Negative, so that a state decays."""
        return self._train(-self._memory.take(torch.float32, *shape, use="shares"))


def _kernel(module: str, name: str, package: str) -> Any:
    if not importlib.util.find_spec(module.partition(".")[0]):
        raise Unavailable(f"{package} is not installed")
    return getattr(importlib.import_module(module), name)


def _delta_rule(make: Operands) -> Callable[[], Any]:
    rule = _kernel("fla.ops.gated_delta_rule", "chunk_gated_delta_rule", "flash-linear-attention")
    heads = (1, make.tokens, make.channels // 128)
    query, key, value = (make.normal(*heads, 128) for _ in range(3))
    decay, strength = make.rates(*heads), make.shares(*heads)
    return lambda: rule(query, key, value, g=decay, beta=strength, use_qk_l2norm_in_kernel=True)[0]


def _chunk_scan(make: Operands) -> Callable[[], Any]:
    scan = _kernel("mamba_ssm.ops.triton.ssd_combined", "mamba_split_conv1d_scan_combined", "mamba-ssm")
    _kernel("causal_conv1d", "causal_conv1d_fn", "causal-conv1d")
    heads, mixed = make.channels // 64, make.channels + 2 * 128
    projected = make.normal(1, make.tokens, make.channels + mixed + heads)
    convolution = make.normal(mixed, TAPS), make.normal(mixed)
    step_bias, rates, skip = make.normal(heads), make.rates(heads), make.normal(heads)
    return partial(scan, projected, *convolution, step_bias, rates, D=skip, chunk_size=256, headdim=64, ngroups=1)


def _selective_scan(make: Operands) -> Callable[[], Any]:
    scan = _kernel("mamba_ssm.ops.selective_scan_interface", "selective_scan_fn", "mamba-ssm")
    values, step, gate = (make.normal(1, make.channels, make.tokens) for _ in range(3))
    b, c = (make.normal(1, 16, make.tokens) for _ in range(2))
    rates, skip = make.rates(make.channels, 16), make.rates(make.channels)
    return partial(scan, values, step, rates, b, c, skip, gate, delta_softplus=True)


def _convolution(make: Operands) -> Callable[[], Any]:
    convolve = _kernel("causal_conv1d", "causal_conv1d_fn", "causal-conv1d")
    values, weight = make.normal(1, make.tokens, make.channels), make.normal(make.channels, TAPS)
    return lambda: convolve(values.transpose(1, 2), weight, activation="silu").transpose(1, 2)


FORWARD_PASSES = {
    "delta_rule": _delta_rule,
    "chunk_scan": _chunk_scan,
    "selective_scan": _selective_scan,
    "convolution": _convolution,
}


def both_passes(probe: Json, memory: ColdMemory) -> Callable[[], object]:
    make = Operands(probe, memory)
    forward = FORWARD_PASSES[probe["streaming"]](make)
    gradient = memory.take(DTYPES[probe["dtype"]], make.tokens * make.channels)

    def call() -> object:
        with torch.enable_grad():
            output = forward()
            return torch.autograd.grad(output, make.trained, gradient.view(output.shape))

    return call
