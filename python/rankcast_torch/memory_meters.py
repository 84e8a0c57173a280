"""The peaks of a steady step's memory, under the keys of a measurement."""

from __future__ import annotations

import resource
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

from rankcast_torch.device import Gpu
from rankcast_torch.protocol import Json

STEADY_STEP = "rankcast: a steady step"


def _process_peak() -> Json:
    return {"peak_process_bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024}


def _events_outside_collectives(events: list[Any]) -> Iterator[Any]:
    """gloo's staging buffers are its own, as NCCL's are."""
    for event in events:
        if not event.name.startswith(("c10d::", "gloo:")):
            yield event
            yield from _events_outside_collectives(event.children)


def peak_of_blocks(changes: Iterable[tuple[int, int, int]], since: int) -> int:
    """Of (time, address, bytes), where a release has negative bytes. A release on one of gloo's threads is not
    reported, so a block also ends when another takes its place."""
    live: dict[int, int] = {}
    peak = 0
    for time, address, size in sorted(changes):
        live.pop(address, None)
        if size > 0:
            live = {start: held for start, held in live.items() if start + held <= address or start >= address + size}
            live[address] = size
            peak = max(peak, sum(live.values()) if time >= since else 0)
    return peak


class CpuMemoryMeter:
    """PyTorch counts CPU tensors only while it profiles, so this watches from the start until the timed steps."""

    def __init__(self) -> None:
        self._profile = torch.autograd.profiler.profile(profile_memory=True, use_kineto=True)
        self._profile.__enter__()
        self._peak = 0

    def watch(self, last_warm_up_step: Callable[[], object]) -> None:
        with torch.autograd.profiler.record_function(STEADY_STEP):
            last_warm_up_step()
        self._profile.__exit__(None, None, None)
        events = list(_events_outside_collectives(self._profile.kineto_results.experimental_event_tree()))
        began = next(event.start_time_ns for event in events if event.name == STEADY_STEP)
        blocks = ((event.start_time_ns, event.extra_fields) for event in events if event.name == "[memory]")
        self._peak = peak_of_blocks(((time, block.ptr, block.alloc_size) for time, block in blocks), began)
        del self._profile

    def peaks(self) -> Json:
        return {"peak_tensor_bytes": self._peak, **_process_peak()}


class GpuMemoryMeter:
    def watch(self, last_warm_up_step: Callable[[], object]) -> None:
        last_warm_up_step()
        torch.cuda.reset_peak_memory_stats()

    def peaks(self) -> Json:
        stats = torch.cuda.memory_stats()
        peaks = {
            "peak_allocated_bytes": stats["allocated_bytes.all.peak"],
            "peak_reserved_bytes": stats["reserved_bytes.all.peak"],
            "peak_device_bytes": stats["reserved_bytes.all.peak"] + Gpu.bytes_outside_allocator(),
            "peak_pinned_bytes": torch.cuda.host_memory_stats().get("allocated_bytes.peak", 0),
            "allocator_retries": stats["num_alloc_retries"],
        }
        torch._C._cuda_clearCublasWorkspaces()  # to learn their size: they are allocated, but are no tensors
        workspaces = stats["requested_bytes.all.current"] - torch.cuda.memory_stats()["requested_bytes.all.current"]
        return {"peak_tensor_bytes": stats["requested_bytes.all.peak"] - workspaces, **peaks, **_process_peak()}
