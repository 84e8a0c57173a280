"""The calls of Linux that Python's own library lacks."""

from __future__ import annotations

import ctypes
import os
import struct
from pathlib import Path

# Harmless, and opened for writing by all kinds of programs.
DEVICES = [Path("/dev", name) for name in ("null", "zero", "full", "random", "urandom")]

_PR_SET_PDEATHSIG, _PR_SET_NO_NEW_PRIVS = 1, 38
_CAPABILITY_VERSION = 0x20080522

_libc = ctypes.CDLL(None, use_errno=True)


def call(function: str | int, *arguments: int | bytes | None) -> int:
    """A function of libc, or a system call by its number. Raises OSError."""
    words = [ctypes.c_long(argument) if isinstance(argument, int) else argument for argument in arguments]
    result: int = _libc[function](*words) if isinstance(function, str) else _libc.syscall(function, *words)
    if result < 0:
        number = ctypes.get_errno()
        name = function if isinstance(function, str) else f"system call {function}"
        raise OSError(number, f"{name}: {os.strerror(number)}")
    return result


def signal_at_death_of_parent(signal: int) -> None:
    call("prctl", _PR_SET_PDEATHSIG, signal, 0, 0, 0)


def drop_privileges() -> None:
    """Under no_new_privs, not even root gets its capabilities back by starting a program."""
    call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    call("capset", struct.pack("Ii", _CAPABILITY_VERSION, 0), bytes(24))
