"""What a process of the command knows of the dry run, and how it reports to the supervisor."""

from __future__ import annotations

import json
import os
import sys
import time
from dataclasses import asdict
from typing import Any, NoReturn

from rankcast_dry.protocol import (
    CONFINEMENT_VARIABLE,
    FOLDER_VARIABLE,
    GPUS_VARIABLE,
    RANK_VARIABLE,
    STEPS_VARIABLE,
    Failure,
    Request,
)

_SECONDS_TO_BE_ENDED = 5


def request() -> Request:
    return Request.read(os.environ[FOLDER_VARIABLE])


def rank() -> int:
    return int(os.environ[RANK_VARIABLE])


def gpus() -> int:
    return max(int(os.environ[GPUS_VARIABLE]), 1)


def knows_gpus() -> bool:
    return int(os.environ[GPUS_VARIABLE]) > 0


def steps() -> int:
    return int(os.environ[STEPS_VARIABLE])


def confinement() -> str:
    return os.environ[CONFINEMENT_VARIABLE]


def tell(**event: Any) -> None:
    with request().file_of(rank(), "events").open("ab", buffering=0) as file:
        file.write(json.dumps(event).encode() + b"\n")


def leave(**event: Any) -> NoReturn:
    """Not by an exception, whose handlers would save the model, and not at once, or a shell would go on."""
    sys.stdout.flush()
    tell(**event)
    time.sleep(_SECONDS_TO_BE_ENDED)
    os._exit(1)


def fail(failure: Failure) -> NoReturn:
    leave(failure=asdict(failure))
