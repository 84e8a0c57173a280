"""Gives a process its own users, mounts, network, processes and IPC. See user_namespaces(7).

Every mount becomes read-only. Throwaway overlays then let writes succeed wherever the kernel allows one, which is on
any folder without another mount below it.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import re
import signal
import socket
import struct
from collections.abc import Iterator
from pathlib import Path

from rankcast_dry.confinement.linux import DEVICES, call, signal_at_death_of_parent

_NEW_MOUNTS, _NEW_IPC, _NEW_USERS, _NEW_PIDS, _NEW_NETWORK = 0x20000, 0x8000000, 0x10000000, 0x20000000, 0x40000000
_READ_ONLY, _NO_SETUID, _NO_DEVICES, _NO_PROGRAMS = 1, 2, 4, 8  # the same for mount and mount_setattr
_BIND, _PRIVATE = 0x1000, 0x40000
_MOUNT_SETATTR, _AT_CWD, _AT_RECURSIVE = 442, -100, 0x8000
_SET_INTERFACE_FLAGS, _UP = 0x8914, 1

_KERNEL_FOLDERS = [Path("/proc"), Path("/sys"), Path("/dev")]
_SHARED_MEMORY = Path("/dev/shm")


def _mount(source: str | Path, target: Path, kind: str = "", flags: int = 0, options: str = "") -> None:
    call("mount", os.fsencode(source), os.fsencode(target), kind.encode(), flags, options.encode())


def _change_mount(path: Path, add: int = 0, remove: int = 0, recursive: bool = False) -> None:
    change = struct.pack("QQQQ", add, remove, _PRIVATE, 0)
    call(_MOUNT_SETATTR, _AT_CWD, os.fsencode(path), _AT_RECURSIVE * recursive, change, len(change))


def _writable_mounts() -> tuple[set[Path], set[Path]]:
    """The mounts that can be written, and the folders that have any mount below them."""
    writable: set[Path] = set()
    above: set[Path] = set()
    for line in Path("/proc/self/mountinfo").read_bytes().splitlines():
        fields = line.split()
        path = Path(os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), fields[4])))
        above.update(path.parents)
        if fields[5].startswith(b"rw") and fields[fields.index(b"-") + 1] != b"autofs":
            writable.add(path)
    return writable, above


def _is_own(folder: Path) -> bool:
    status = folder.stat()
    return (status.st_uid, status.st_gid) == (os.getuid(), os.getgid())


def _folders_to_overlay() -> list[Path]:
    """Parents come first."""
    mounts, above_mounts = _writable_mounts()
    personal = {Path(os.path.realpath(path)) for path in (".", os.path.expanduser("~"), os.getenv("HF_HOME", "."))}
    candidates = mounts | personal | {parent for folder in personal for parent in folder.parents}
    for folder in (personal | {Path("/")}) & above_mounts:
        with contextlib.suppress(OSError):
            candidates.update(folder.iterdir())
    chosen: list[Path] = []
    for folder in sorted(candidates - above_mounts):
        of_kernel = folder != _SHARED_MEMORY and any(map(folder.is_relative_to, _KERNEL_FOLDERS))
        if of_kernel or os.path.islink(folder) or not os.path.isdir(folder):
            continue
        cover = next((other for other in reversed(chosen) if folder.is_relative_to(other)), None)
        # A first write copies the folders above it into the overlay, which fails for those of another user or group.
        if cover is None or (folder in personal and not all(map(_is_own, _between(cover, folder)))):
            chosen.append(folder)
    return chosen


def _between(ancestor: Path, folder: Path) -> list[Path]:
    return [folder, *folder.parents][: len(folder.parts) - len(ancestor.parts)]


@contextlib.contextmanager
def _held(path: Path) -> Iterator[Path]:
    """A name that means the same after another mount has covered `path`, and has no character to escape."""
    descriptor = os.open(path, os.O_PATH)
    try:
        yield Path(f"/proc/self/fd/{descriptor}")
    finally:
        os.close(descriptor)


def _overlay(folders: list[Path], layers: Path) -> list[Path]:
    """Returns those that got one. The others stay read-only."""
    covered = []
    with contextlib.ExitStack() as stack:
        store, *originals = (stack.enter_context(_held(path)) for path in [layers, *folders])
        for index, (folder, original) in enumerate(zip(folders, originals, strict=True)):
            upper, work = store / f"{index}", store / f"{index}.work"
            upper.mkdir()
            work.mkdir()
            with contextlib.suppress(OSError):
                options = f"lowerdir={original},upperdir={upper},workdir={work},userxattr"
                _mount("overlay", folder, "overlay", _NO_SETUID | _NO_DEVICES, options)
                covered.append(folder)
    return covered


def _become_first_process() -> None:
    """The new namespace is for children. When its first process ends, the kernel ends all the others."""
    if (child := os.fork()) > 0:
        os.closerange(3, os.sysconf("SC_OPEN_MAX"))
        os.waitpid(child, 0)
        os._exit(0)
    signal_at_death_of_parent(signal.SIGKILL)


def enter(folder: Path) -> list[Path]:
    """Returns the folders that can be written, of which only `folder` keeps anything."""
    layers = folder / "layers"
    layers.mkdir()
    user, group, here, folders = os.getuid(), os.getgid(), os.getcwd(), _folders_to_overlay()
    call("unshare", _NEW_USERS | _NEW_MOUNTS | _NEW_NETWORK | _NEW_PIDS | _NEW_IPC)
    for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
        Path("/proc/self", name).write_text(text)
    _become_first_process()

    _change_mount(Path("/"), add=_READ_ONLY | _NO_DEVICES, recursive=True)
    with _held(folder) as original:
        _mount("tmpfs", layers, "tmpfs", _NO_SETUID | _NO_DEVICES, "size=25%")
        covered = _overlay(folders, layers)
        _mount(original, folder, flags=_BIND)
    _change_mount(folder, remove=_READ_ONLY)
    for device in filter(Path.exists, DEVICES):
        _mount(device, device, flags=_BIND)
        _change_mount(device, remove=_NO_DEVICES)
    _mount("proc", Path("/proc"), "proc", _READ_ONLY | _NO_SETUID | _NO_DEVICES | _NO_PROGRAMS)
    os.chdir(here)
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    return [folder, *covered]
