"""Python's side of the null CUDA runtime in null_cuda/."""

from __future__ import annotations

import contextlib
import ctypes
import enum
import mmap
import struct
import threading
from collections.abc import Iterator
from typing import NamedTuple

from rankcast_dry import job

_LOG_ENTRIES = 1 << 27
_ENTRY = struct.Struct("4Q")


class Kind(enum.IntEnum):
    """As in null_cuda/log.hpp."""

    LAUNCH = 0
    FILL = 1
    COPY = 2
    RECORD = 3
    WAIT = 4
    AWAIT_STREAM = 5
    AWAIT_EVENT = 6
    AWAIT_DEVICE = 7
    ALLOCATE = 8
    ALLOCATE_PAGEABLE = 9
    ALLOCATE_LOCKED = 10
    LOCK = 11
    RELEASE = 12
    BEGIN_CAPTURE = 13
    END_CAPTURE = 14
    REPLAY = 15


class Entry(NamedTuple):
    kind: int
    stream: int
    subject: int
    bytes: int


class _Gpu(ctypes.Structure):
    _NUMBERS = ("count", "major", "minor", "multiprocessors", "memory_bytes", "cache_bytes", "runs_out")
    _fields_ = (*((name, ctypes.c_int64) for name in _NUMBERS), ("name", ctypes.c_char * 256))


class _Log(ctypes.Structure):
    _fields_ = (
        ("entries", ctypes.c_void_p),
        ("capacity", ctypes.c_size_t),
        ("size", ctypes.c_size_t),
        ("tell_profiler", ctypes.c_void_p),
    )


class _Thread(threading.local):
    muted = False


_library = ctypes.PyDLL(str(job.request().folder / "libcuda.so.1"), mode=ctypes.RTLD_GLOBAL)
_entries = mmap.mmap(-1, _LOG_ENTRIES * _ENTRY.size, mmap.MAP_PRIVATE | 0x4000)  # MAP_NORESERVE
gpu = _Gpu.in_dll(_library, "null_gpu")
log = _Log.in_dll(_library, "null_log")
thread = _Thread()


def start() -> None:
    """Must precede `import torch`."""
    request = job.request()
    for name, value in request.gpu.items():
        setattr(gpu, name, value.encode()[:255] if name == "name" else value)
    gpu.count = min(job.gpus(), request.gpus_per_node)
    log.capacity, log.entries = _LOG_ENTRIES, ctypes.addressof(ctypes.c_char.from_buffer(_entries))


def entries(count: int) -> list[Entry]:
    return list(map(Entry._make, _ENTRY.iter_unpack(_entries[: count * _ENTRY.size])))


@contextlib.contextmanager
def muted() -> Iterator[None]:
    """For the dry run's own work, which is kept out of the log and is really computed."""
    before, thread.muted = thread.muted, True
    _library.null_mute(True)
    try:
        yield
    finally:
        thread.muted = before
        _library.null_mute(before)
