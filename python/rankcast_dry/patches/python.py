"""Helps the standard library live with the confinement."""

from __future__ import annotations

import contextlib
from typing import Any

from rankcast_dry import job


def use_loopback(connection: Any) -> None:
    """multiprocessing's managers would listen on a Unix socket."""
    connection.default_family = "AF_INET"


def pretend_to_make_folders(os: Any) -> None:
    """Landlock refuses a trainer's output folder, into which nothing is written in the first steps."""
    make = os.makedirs

    def makedirs(*args: Any, **kwargs: Any) -> None:
        with contextlib.suppress(PermissionError, FileNotFoundError):
            make(*args, **kwargs)

    if job.confinement() == "landlock":
        os.makedirs = makedirs
