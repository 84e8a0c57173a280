"""Has the kernel confine a process, so that a script that trains on unset weights can change and send nothing."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Literal, NoReturn

from rankcast_dry.confinement import landlock, namespaces, seccomp
from rankcast_dry.confinement.linux import drop_privileges, signal_at_death_of_parent
from rankcast_dry.protocol import Failure

Confinement = Literal["namespaces", "landlock", "none"]


def _enter(confinement: Confinement, folder: Path) -> None:
    if confinement == "namespaces":
        writable = namespaces.enter(folder)
        drop_privileges()
        if landlock.version() > 0:  # a read-only mount still lets a named pipe be written
            landlock.allow_writes_only_below(writable)
        seccomp.install(seccomp.BESIDE_NAMESPACES)
    elif confinement == "landlock":
        drop_privileges()
        landlock.allow_writes_only_below([folder])
        seccomp.install(seccomp.BESIDE_LANDLOCK)


def _work_as_child(confinement: Confinement, folder: Path, work: Callable[[Confinement], None], pipe: int) -> NoReturn:
    try:
        os.setsid()
        signal_at_death_of_parent(signal.SIGKILL)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        try:
            _enter(confinement, folder)
        except OSError as error:
            os.write(pipe, f"{confinement}: {error.strerror}".encode())
        else:
            os.close(pipe)
            work(confinement)
    except BaseException:
        traceback.print_exc()
    os._exit(0)


def _attempt(confinement: Confinement, folder: Path, work: Callable[[Confinement], None]) -> str:
    """Returns why the kernel refused, if it did. A confinement cannot be left, so each is tried in a child."""
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        os.close(reading)
        _work_as_child(confinement, folder, work, writing)
    os.close(writing)
    try:
        with open(reading) as pipe:
            refusal = pipe.read()
        os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)  # unreaped, its number cannot pass to another group
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child, signal.SIGKILL)
    return refusal


def run_confined(work: Callable[[Confinement], None], folder: Path, may_run_unconfined: bool) -> None:
    """Calls `work` in a process that can really write only to `folder`, and then ends all that it has started."""
    os.closerange(3, os.sysconf("SC_OPEN_MAX"))  # what is open already is not confined
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    signal_at_death_of_parent(signal.SIGTERM)
    refusals = []
    choices: list[Confinement] = ["namespaces", "landlock", "none"]
    for confinement in choices if may_run_unconfined else choices[:-1]:
        refusals.append(_attempt(confinement, folder, work))
        if not refusals[-1]:
            return
    raise Failure(
        "input",
        f"nothing here can confine the script ({'; '.join(refusals)}), and it would run with unset weights",
        "Use a machine that allows user namespaces or has Landlock (Linux 5.13). "
        "In a container that you can throw away, pass --risk-files-and-network",
    )
