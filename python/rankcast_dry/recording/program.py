"""Joins the log, the journal and the profile into one rank's program.

The last step is the steady one and has every operation. What comes before it has only its memory, and the first
collectives, for which NCCL takes some.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from rankcast_dry import job
from rankcast_dry.null_gpu import runtime
from rankcast_dry.null_gpu.runtime import Entry, Kind
from rankcast_dry.protocol import Json
from rankcast_dry.recording import journal as notes
from rankcast_dry.recording.buffers import Buffer, Requests, category_of, name_like_last_step
from rankcast_dry.recording.journal import Call, Communicator, Operation, journal
from rankcast_dry.recording.kernels import kernel_of
from rankcast_dry.recording.layout import group_line, name_streams
from rankcast_dry.recording.operators import Operator, Profile

_TIERS = ("pageable", "locked", "device")  # as the runtime numbers them
_ALLOCATIONS = {Kind.ALLOCATE: "device", Kind.ALLOCATE_PAGEABLE: "pageable", Kind.ALLOCATE_LOCKED: "locked"}


@dataclass
class _Block:
    section: str
    step: int
    is_pass: bool = False
    operations: list[Operation] = field(default_factory=list)


def _bytes(tier: str, count: int, access: str = "read") -> list[Any]:
    return [tier, "uint8", count, access]


class Program:
    def __init__(self, profile: Profile, modules: list[Json], last_step: int) -> None:
        self.buffers: list[Buffer] = []
        self._profile, self._modules, self._last_step = profile, modules, last_step
        self._entries = runtime.entries(runtime.log.size)
        self.requests = Requests()
        self._blocks = [_Block("setup", 0)]
        self._live: dict[int, Buffer] = {}  # by address
        self._buffer_at: dict[int, Buffer] = {}  # by entry
        self._module: int | None = None
        self._module_at: list[int | None] = []
        self._call_at: list[Call | None] = [None] * len(self._entries)
        for call in reversed(journal.calls):
            self._call_at[call.start : call.end] = [call] * (call.end - call.start)
        self._launched: dict[Operator, tuple[Json, int | None]] = {}  # with the module
        self._graphs: dict[int, tuple[int, list[_Block]]] = {}  # with the stream of the capture
        self._capture: list[_Block] | None = None
        self._read()

    def _read(self) -> None:
        for position, note in journal.notes:
            for index in range(len(self._module_at), position):
                self._take_entry(index, self._entries[index])
            if isinstance(note, notes.SectionStart) and note.step > self._last_step:
                break
            self._take_note(note)
        for operator, (line, module) in self._launched.items():
            line |= kernel_of(operator, self._results_of(operator)) | ({"module": module} if module else {})
        name_like_last_step(self.buffers, self._last_step)

    def _results_of(self, operator: Operator) -> list[int]:
        kept = {}
        for index in operator.entries:
            entry = self._entries[index]
            if entry.kind == Kind.ALLOCATE and index in self._buffer_at:
                kept[entry.subject] = self._buffer_at[index].bytes
            elif entry.kind == Kind.RELEASE:
                kept.pop(entry.subject, None)
        return list(kept.values())

    @property
    def _is_timed(self) -> bool:
        return self._capture is not None or self._blocks[-1].step == self._last_step

    def _emit(self, line: Json, stream: int | None) -> None:
        if self._is_timed:
            (self._capture or self._blocks)[-1].operations.append(Operation(line, stream))

    def _emit_memory(self, line: Json, stream: int | None) -> None:
        for blocks in filter(None, (self._blocks, self._capture)):
            blocks[-1].operations.append(Operation(line, stream))

    def _take_note(self, note: notes.Note) -> None:
        match note:
            case notes.ModuleChange(module):
                self._module = module
            case notes.SectionStart(section, step, is_pass):
                for blocks in filter(None, (self._blocks, self._capture)):
                    blocks.append(_Block(section, step, is_pass))
            case notes.Operation(line) if "collective" in line and not self._is_timed:
                self._blocks[-1].operations.append(Operation(line, None))
            case notes.Operation(line, stream):
                self._emit(line | ({"module": self._module} if self._module else {}), stream)
            case notes.EmptyCache():
                self._blocks[-1].operations.append(Operation({"empty_cache": True}, None))
            case notes.RecordStream(address, stream) if address in self._live:
                self._live[address].recorded_on.add(stream)
            case notes.Label(address, name, category, module) if address in self._live:
                buffer = self._live[address]
                buffer.name, buffer.category, buffer.module, buffer.is_named = name, category, module, True

    def _take_entry(self, index: int, entry: Entry) -> None:
        node = self._profile.nodes.get(index)
        origin = node.forward_entry if node and self._module is None else None
        self._module_at.append(self._module if origin is None or origin >= index else self._module_at[origin])
        if entry.kind in _ALLOCATIONS:
            self._allocate(index, entry)
        elif entry.kind == Kind.RELEASE:
            self._release(entry.subject)
        elif entry.kind == Kind.LOCK and entry.subject in self._live:
            self._live[entry.subject].tier = "locked"
        elif entry.kind == Kind.BEGIN_CAPTURE:
            self._capture = [_Block(self._blocks[-1].section, 0)]
            self._graphs[entry.subject] = entry.stream, self._capture
        elif entry.kind == Kind.END_CAPTURE:
            self._capture = None
        elif self._is_timed:
            self._take_work(index, entry)

    def _allocate(self, index: int, entry: Entry) -> None:
        tier, block, module = _ALLOCATIONS[Kind(entry.kind)], self._blocks[-1], self._module_at[index]
        size, stream = self.requests.take(entry.subject) if tier == "device" else (entry.bytes, None)
        in_graph = tier == "device" and self._capture is not None
        buffer = Buffer(len(self.buffers), size, tier, block.section, block.step, in_graph, module=module)
        call, node = self._call_at[index], self._profile.nodes.get(index)
        by_autograd = call is not None and call.function == "backward"
        if by_autograd and node:
            buffer.name = f"result of {node.name}"
            call = (node.forward_entry is not None and self._call_at[node.forward_entry]) or call
        elif call:
            buffer.name, buffer.is_named = f"result of {call.function.strip('_')}", not by_autograd
        buffer.source = call.source if call else None
        in_forward = self._module is not None and not by_autograd
        buffer.category = category_of(buffer, self._modules[module or 0]["name"], in_forward)
        self.buffers.append(buffer)
        self._live[entry.subject] = self._buffer_at[index] = buffer
        self._emit_memory({"allocate": buffer.number}, stream)

    def _release(self, address: int) -> None:
        if buffer := self._live.pop(address, None):
            buffer.is_loading_only = self._blocks[-1].step == 0
            line: Json = {"release": buffer.number}
            if buffer.recorded_on and self._is_timed:
                line["recorded_on"] = sorted(buffer.recorded_on)
            self._emit_memory(line, None)

    def _take_work(self, index: int, entry: Entry) -> None:
        match entry.kind:
            case Kind.LAUNCH | Kind.FILL:
                self._launch(index, entry)
            case Kind.COPY:
                self._copy(index, entry)
            case Kind.RECORD:
                self._emit({"record": entry.subject}, entry.stream)
            case Kind.WAIT | Kind.AWAIT_EVENT:
                self._emit({"wait": entry.subject}, entry.stream if entry.kind == Kind.WAIT else None)
            case Kind.AWAIT_STREAM:
                self._emit({"read_back": None, "operands": [_bytes("device", 1)]}, entry.stream)
            case Kind.AWAIT_DEVICE:
                self._emit({"synchronize": True}, None)
            case Kind.REPLAY:
                self._replay(*self._graphs[entry.subject], entry.stream)

    def _replay(self, captured_on: int, captured: list[_Block], launched_on: int) -> None:
        """The allocator sees nothing of a replay, but the graph's own tensors live in its pool as they did before."""
        lines = [line for block in captured for line, _ in block.operations]
        made, freed = ({line[key] for line in lines if key in line} for key in ("allocate", "release"))
        inner = {number for number in made & freed if self.buffers[number].in_graph}
        for block in captured:
            if block is not captured[0]:
                self._blocks.append(_Block(block.section, self._last_step, block.is_pass))
            for line, stream in block.operations:
                if "allocate" in line or "release" in line:
                    if line.get("allocate", line.get("release")) in inner:
                        self._emit(line, stream)
                elif stream is not None:
                    line["replayed"] = True
                    self._emit(line, launched_on if stream == captured_on else stream)

    def _launch(self, index: int, entry: Entry) -> None:
        """All the launches of an operator are one kernel, which is filled in once its results are known."""
        operator = self._profile.operators.get(index)
        if operator is None:
            line = {"kernel": "fill", "name": "unknown", "operands": [_bytes("device", entry.bytes, "write")]}
            self._emit(line, entry.stream)
        elif operator not in self._launched:
            self._launched[operator] = {"kernel": ""}, self._module_at[index]
            self._emit(self._launched[operator][0], entry.stream)

    def _copy(self, index: int, entry: Entry) -> None:
        source, target = _TIERS[entry.subject // 4], _TIERS[entry.subject % 4]
        line: Json = {"kernel": "copy", "name": "memcpy"} if source == target else {"transfer": 0}
        line["operands"] = [_bytes(source, entry.bytes), _bytes(target, entry.bytes, "write")]
        if "device" in (source, target):
            self._emit(line | ({"module": module} if (module := self._module_at[index]) else {}), entry.stream)

    def steady_operations(self) -> list[Operation]:
        return [operation for block in self._blocks if block.step == self._last_step for operation in block.operations]

    def growth(self) -> int:
        """How many more device bytes are alive after the last step than before it."""
        sign = {"allocate": 1, "release": -1}
        changes = (
            (sign[key], self.buffers[line[key]]) for line, _ in self.steady_operations() for key in sign if key in line
        )
        return sum(direction * buffer.bytes for direction, buffer in changes if buffer.tier == "device")

    def lines(self) -> tuple[list[str], Iterator[Json]]:
        """The streams that the program must declare, and its lines."""
        operations = [operation for block in self._blocks for operation in block.operations]
        streams, further = name_streams(operations)
        groups = sorted(journal.communicators, key=lambda group: (group.order, group.ranks))
        declarations = [*self._modules, *map(group_line, itertools.count(), groups), *map(Buffer.line, self.buffers)]
        awaited = {line["wait"] for line, _ in operations if "wait" in line}
        numbers = {group: number for number, group in enumerate(groups)}
        return further, itertools.chain(declarations, self._block_lines(streams, numbers, awaited), self._calls())

    def _block_lines(
        self, streams: dict[int | None, str], groups: dict[Communicator, int], awaited: set[int]
    ) -> Iterator[Json]:
        for number, block in enumerate(self._blocks):
            yield {"block": number, "section": block.section}
            for line, stream in block.operations:
                if "record" in line and line["record"] not in awaited:  # the allocator's events, and timers
                    continue
                named: Json = {}
                if stream is not None or "kernel" in line or "wait" in line:
                    named["stream"] = streams[stream]
                if "group" in line:
                    named["group"] = groups[line["group"]]
                if "recorded_on" in line:
                    named["recorded_on"] = sorted({streams[other] for other in line["recorded_on"]})
                yield line | named

    def _calls(self) -> Iterator[Json]:
        distances = [abs(group.ranks[0] - group.ranks[1]) for group in journal.communicators if group.is_link]
        passes: Counter[tuple[int, str]] = Counter()
        for number, block in enumerate(self._blocks):
            phase = "load" if block.step == 0 else "steady_step" if block.step == self._last_step else "first_step"
            call: Json = {"call": number, "phase": phase}
            if block.section in ("forward", "backward") and block.is_pass and block.operations:
                call["micro_batch"] = passes[block.step, block.section]
                call |= {"stage": job.rank() // min(distances)} if distances else {}
                passes[block.step, block.section] += 1
            yield call
