"""Learns from PyTorch's profiler which operator made each entry of the log, and with which arguments.

A dispatch mode would see them too, but changes the paths that autograd takes, and with them the peak.
"""

from __future__ import annotations

import ctypes
import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch._C._autograd import _disable_profiler, _enable_profiler, _prepare_profiler
from torch._C._profiler import ProfilerActivity, ProfilerConfig, ProfilerState, _EventType, _ExperimentalConfig

from rankcast_dry.garbage import collection_paused
from rankcast_dry.null_gpu.runtime import log
from rankcast_dry.null_gpu.tensors import distinct_elements
from rankcast_dry.recording.journal import journal

_NODE = "autograd::engine::evaluate_function: "
_REPORT_MEMORY = "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE"


@dataclass(frozen=True)
class Shape:
    dtype: torch.dtype
    sizes: list[int]
    strides: list[int]
    on_device: bool = True

    @property
    def elements(self) -> int:
        return distinct_elements(self.sizes, self.strides)


@dataclass(eq=False)
class Operator:
    name: str
    arguments: dict[str, Any]  # shapes, lists of them and scalars
    written: frozenset[str]
    entries: range = range(0)  # its own and those of the operators that it calls


@dataclass(frozen=True)
class Node:
    """Of autograd's graph."""

    name: str
    forward_entry: int | None


@functools.cache
def _signature(name: str, overload: str) -> tuple[list[str], frozenset[str]]:
    try:
        arguments = torch._C._get_schema(name, overload).arguments
    except RuntimeError:  # a range of the profiler that only looks like an operator
        return [], frozenset()
    written = (argument.name for argument in arguments if argument.alias_info and argument.alias_info.is_write)
    return [argument.name for argument in arguments], frozenset(written)


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if hasattr(value, "sizes"):
        return Shape(value.dtype, value.sizes, value.strides, value.device.type == "cuda")
    return value


def _operator_of(event: Any) -> Operator:
    names, written = _signature(event.name, event.overload_name)
    return Operator(event.name, dict(zip(names, map(_plain, event.extra_fields.inputs), strict=False)), written)


class Profile:
    def __init__(self) -> None:
        self.operators: dict[int, Operator] = {}  # by entry
        self.nodes: dict[int, Node] = {}
        self._forward_entries: dict[tuple[int, int], int] = {}  # by depth of backward passes and sequence number
        self._next_entry = 0

    def start(self) -> None:
        if journal.tracing:
            return
        options = _ExperimentalConfig(capture_overload_names=True)
        config = ProfilerConfig(ProfilerState.KINETO, True, True, False, False, False, options)
        _prepare_profiler(config, {ProfilerActivity.CPU})
        _enable_profiler(config, {ProfilerActivity.CPU})
        c10 = ctypes.CDLL(str(Path(torch.__file__).with_name("lib") / "libc10.so"))
        log.tell_profiler = ctypes.cast(c10[_REPORT_MEMORY], ctypes.c_void_p).value
        journal.tracing = True

    def stop(self) -> None:
        if not journal.tracing:
            return
        journal.tracing, log.tell_profiler = False, None
        with collection_paused():
            result = _disable_profiler()
            self._visit(result.experimental_event_tree(), None, None, 0)

    def drain(self) -> None:
        """The profiler's events take far more memory than what is kept of them."""
        if journal.tracing and not torch.cuda.is_current_stream_capturing():
            self.stop()
            self.start()

    def _visit(self, events: list[Any], caller: Any, node: Node | None, depth: int) -> int | None:
        """Returns the first entry among the events and their descendants. `caller` is the innermost operator."""
        first, own = None, []
        for event in events:
            if event.tag == _EventType.Allocation:
                found = event.extra_fields.alloc_size - 1
                own.append(found)
                self._next_entry = found + 1
            elif event.tag == _EventType.TorchOp:
                found = self._visit_operator(event, caller, node, depth)
            else:
                continue
            first = found if first is None else first
        if own and node is not None:
            self.nodes |= dict.fromkeys(own, node)
        if own and caller is not None:
            operator = _operator_of(caller)
            operator.entries = range(first or 0, self._next_entry)
            self.operators |= dict.fromkeys(own, operator)
        return first

    def _visit_operator(self, event: Any, caller: Any, node: Node | None, depth: int) -> int | None:
        name, number = event.name, event.extra_fields.sequence_number
        if name.startswith(_NODE):
            node = Node(name.removeprefix(_NODE), self._forward_entries.get((depth, number)))
            return self._visit(event.children, None, node, depth + 1)
        is_operator = "::" in name and not name.startswith("torch::")
        first = self._visit(event.children, event if is_operator else caller, node, depth)
        if number >= 0:
            self._forward_entries[depth, number] = self._next_entry - 1 if first is None else first
        return first
