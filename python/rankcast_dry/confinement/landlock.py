"""Refuses writes with Landlock, which needs no privilege and works in most containers. See landlock(7)."""

from __future__ import annotations

import os
import struct
from pathlib import Path

from rankcast_dry.confinement.linux import DEVICES, call

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _PATH_BENEATH = 1

_WRITE_FILE = 1 << 1
_REMOVE_AND_MAKE = 0b1_1111_1111 << 4
_REFER, _TRUNCATE = 1 << 13, 1 << 14  # from versions 2 and 3
_OTHERS_SOCKETS_AND_SIGNALS = 0b11  # from version 6


def version() -> int:
    """0 without Landlock."""
    try:
        return call(_CREATE_RULESET, None, 0, _ASK_VERSION)
    except OSError:
        return 0


def allow_writes_only_below(folders: list[Path]) -> None:
    abi = version()
    to_files = _WRITE_FILE | _TRUNCATE * (abi >= 3)
    to_folders = to_files | _REMOVE_AND_MAKE | _REFER * (abi >= 2)
    handled = struct.pack("QQQ", to_folders, 0, _OTHERS_SOCKETS_AND_SIGNALS * (abi >= 6))
    rules = call(_CREATE_RULESET, handled, len(handled), 0)
    for path in [*folders, *filter(Path.exists, DEVICES)]:
        place = os.open(path, os.O_PATH)
        call(_ADD_RULE, rules, _PATH_BENEATH, struct.pack("=Qi", to_folders if path.is_dir() else to_files, place), 0)
        os.close(place)
    call(_RESTRICT_SELF, rules, 0)
    os.close(rules)
