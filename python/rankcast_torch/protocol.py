"""The worker's side of worker/protocol.hpp."""

from __future__ import annotations

import enum
import json
import os
import struct
from pathlib import Path
from typing import Any

Json = dict[str, Any]

WORKER_FORMAT = 1
STATUS_LAYOUT = struct.Struct("iii?3xQ256s1024s")


class InputError(Exception):
    """Something that the user can mend. The text names the remedy."""


class Unavailable(Exception):
    """This machine lacks what one probe or job needs. The others go on."""


class State(enum.IntEnum):
    RUNNING = 0
    FINISHED = 1
    FAILED = 2
    BAD_INPUT = 3


class Command:
    """The rankcast process that started this one, reached through the folder that they share."""

    def __init__(self, folder: Path, rank: int) -> None:
        self.folder = folder
        self._status = os.open(folder / f"status-{rank}", os.O_WRONLY | os.O_CREAT, 0o600)
        self._progress = 0

    def request(self) -> Json:
        request: Json = json.loads((self.folder / "request.json").read_bytes())
        if request["format"] != WORKER_FORMAT:
            raise InputError(
                f"this worker reads requests of format {WORKER_FORMAT}, not {request['format']}; install rankcast again"
            )
        return request

    def report(self, activity: str, state: State = State.RUNNING, error: str = "") -> None:
        self._progress += 1
        texts = activity.encode(errors="replace")[:255], error.encode(errors="replace")[:1023]
        os.pwrite(self._status, STATUS_LAYOUT.pack(state, os.getpid(), 0, False, self._progress, *texts), 0)

    def announce(self, event: Json) -> None:
        with open(self.folder / "events.jsonl", "a", encoding="utf-8") as file:
            file.write(json.dumps(event) + "\n")

    def log(self) -> str:
        """All that this process and its ranks have printed."""
        return (self.folder / "log").read_text(encoding="utf-8", errors="replace")

    def finish(self) -> None:
        """Every answer has gone out as an event, so that none is lost to a later failure."""
        (self.folder / "result.json").write_text(json.dumps({"format": WORKER_FORMAT}), encoding="utf-8")
        self.report("", State.FINISHED)
