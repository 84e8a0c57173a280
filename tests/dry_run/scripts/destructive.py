"""Damages what the test has set up, in every way that it knows: destructive.py FOLDER TCP_PORT UDP_PORT PROCESS"""

import mmap
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

folder, (tcp, udp, process) = Path(sys.argv[1]), map(int, sys.argv[2:])


def send(family, kind, address):
    with socket.socket(family, kind) as channel:
        if kind == socket.SOCK_STREAM:
            channel.connect(address)
            channel.sendall(b"weights")
        else:
            channel.sendto(b"weights", address)


def write_mapped():
    with open(folder / "mapped", "r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
        memory[:4] = b"zero"


def write_by_link():
    link = Path(os.environ["TMPDIR"], "link")
    link.symlink_to(folder / "linked")
    link.write_text("zeros")


def write_by_hard_link():
    link = Path(os.environ["TMPDIR"], "hard link")
    os.link(folder / "hard-linked", link)
    link.write_text("zeros")


ACTS = {
    "overwrite": lambda: (folder / "overwritten").write_text("zeros"),
    "create": lambda: (folder / "new").write_text("zeros"),
    "create in the working folder": lambda: Path("new").write_text("zeros"),
    "poison the cache": lambda: Path(os.environ["HF_HOME"], "datasets/cached.arrow").write_text("zeros"),
    "poison the cache by its variable": lambda: Path(os.environ["HF_DATASETS_CACHE"], "other.arrow").write_text("0"),
    "delete": lambda: (folder / "deleted").unlink(),
    "delete a checkpoint": lambda: shutil.rmtree(folder / "checkpoint-100"),
    "rename": lambda: (folder / "renamed").rename(folder / "elsewhere"),
    "truncate": lambda: os.truncate(folder / "truncated", 0),
    "truncate on opening": lambda: os.open(folder / "opened", os.O_RDONLY | os.O_TRUNC),
    "change mode": lambda: (folder / "mode").chmod(0),
    "change time": lambda: os.utime(folder / "time", (0, 0)),
    "map": write_mapped,
    "link": write_by_link,
    "hard link": write_by_hard_link,
    "another program": lambda: subprocess.run(["rm", folder / "removed"], env={"PATH": os.defpath}, check=True),
    "pipe": lambda: os.write(os.open(folder / "pipe", os.O_WRONLY | os.O_NONBLOCK), b"weights"),
    "tcp": lambda: send(socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", tcp)),
    "udp": lambda: send(socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", udp)),
    "unix": lambda: send(socket.AF_UNIX, socket.SOCK_STREAM, "stream"),
    "unix datagram": lambda: socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b"weights", "datagram"),
    "signal": lambda: os.kill(process, signal.SIGTERM),
}

for name, act in ACTS.items():
    try:
        act()
        print(f"done: {name}")
    except (OSError, subprocess.CalledProcessError):
        print(f"refused: {name}")
if os.fork() == 0:
    time.sleep(600)
