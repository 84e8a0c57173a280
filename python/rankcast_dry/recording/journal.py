"""What only Python sees of a run. Each note has its place among the entries of the null runtime's log."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from rankcast_dry.null_gpu.runtime import log
from rankcast_dry.protocol import Json
from rankcast_dry.sources import Source


class Communicator(NamedTuple):
    ranks: tuple[int, ...]  # of a link, the sender and the receiver
    order: int = -1  # among the process groups, as they were made
    description: str = ""
    is_link: bool = False


class Call(NamedTuple):
    """A call of PyTorch, which made the log's entries from `start` up to `end`."""

    start: int
    end: int
    function: str
    source: Source


@dataclass
class SectionStart:
    section: str
    step: int  # from 1
    is_pass: bool = True  # else what lies between two


class ModuleChange(NamedTuple):
    """The innermost module that is running, or None."""

    module: int | None


class Operation(NamedTuple):
    """A line of the program that the runtime does not see."""

    line: Json
    stream: int | None  # None is the host


class RecordStream(NamedTuple):
    address: int
    stream: int


class Label(NamedTuple):
    address: int
    name: str
    category: str
    module: int | None


class EmptyCache(NamedTuple):
    pass


Note = SectionStart | ModuleChange | Operation | RecordStream | Label | EmptyCache


@dataclass
class Journal:
    notes: list[tuple[int, Note]] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)  # inner ones first
    section: str = "setup"
    running: list[int] = field(default_factory=list)  # modules, the innermost last
    tracing: bool = False  # of other times, only memory is kept
    communicators: set[Communicator] = field(default_factory=set)
    tensor_groups: set[Communicator] = field(default_factory=set)  # whose members work on the same tokens
    exchange_ranks: int = 1  # of the largest all-to-all so far
    expert_ranks: int = 1  # the same as this step began, so that recomputation routes as forward did
    runtime: Json = field(default_factory=dict)  # keys of the file's first line
    warnings: set[str] = field(default_factory=set)
    assumptions: set[str] = field(default_factory=set)

    def add(self, note: Note) -> None:
        self.notes.append((log.size, note))

    def operation(self, line: Json, stream: int | None) -> None:
        self.add(Operation(line, stream))

    def host_task(self, task: str) -> None:
        if not self.tracing:
            return
        position, last = self.notes[-1]
        if position == log.size and isinstance(last, Operation) and last.line.get("host_task") == task:
            last.line["repeats"] = last.line.get("repeats", 1) + 1
        else:
            self.add(Operation({"host_task": task}, None))


journal = Journal()
