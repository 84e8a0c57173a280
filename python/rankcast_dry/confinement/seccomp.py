"""Refuses the system calls that reach past namespaces or Landlock. See seccomp(2).

A filter is a list of rules in classic BPF. Each ends in a verdict or falls through to the next.
"""

from __future__ import annotations

import ctypes
import errno
import os
import platform
import socket
import struct
import termios
from dataclasses import dataclass

from rankcast_dry.confinement.linux import call

_ARCHITECTURES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}  # column of _NUMBERS, AUDIT_ARCH
# fmt: off
_NUMBERS: dict[str, tuple[int, int | None]] = {
    "socket": (41, 198), "socketpair": (53, 199), "connect": (42, 203), "listen": (50, 201), "sendto": (44, 206),
    "sendmsg": (46, 211), "sendmmsg": (307, 269), "io_uring_setup": (425, 425), "ioctl": (16, 29),
    "add_key": (248, 217), "request_key": (249, 218), "keyctl": (250, 219),
    "kill": (62, 129), "tkill": (200, 130), "rt_sigqueueinfo": (129, 138), "pidfd_send_signal": (424, 424),
    "setsid": (112, 157), "setpgid": (109, 154),
    "open": (2, None), "openat": (257, 56), "openat2": (437, 437), "truncate": (76, 45),
    "chmod": (90, None), "fchmod": (91, 52), "fchmodat": (268, 53), "fchmodat2": (452, 452),
    "chown": (92, None), "fchown": (93, 55), "lchown": (94, None), "fchownat": (260, 54),
    "utime": (132, None), "utimes": (235, None), "futimesat": (261, None), "utimensat": (280, 88),
    "setxattr": (188, 5), "lsetxattr": (189, 6), "fsetxattr": (190, 7), "setxattrat": (463, 463),
    "removexattr": (197, 14), "lremovexattr": (198, 15), "fremovexattr": (199, 16), "removexattrat": (466, 466),
    "file_setattr": (469, 469),
    "shmget": (29, 194), "shmat": (30, 196), "shmctl": (31, 195), "semop": (65, 193), "semtimedop": (220, 192),
    "semctl": (66, 191), "semget": (64, 190), "msgget": (68, 186), "msgsnd": (69, 189), "msgrcv": (70, 188),
    "msgctl": (71, 187), "mq_open": (240, 180), "mq_unlink": (241, 181),
}
# fmt: on
_X32_CALLS = 0x40000000

_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_NUMBER_AT, _ARCHITECTURE_AT, _ARGUMENTS_AT = 0, 4, 16  # in seccomp_data
_ALLOW, _ERROR = 0x7FFF0000, 0x00050000
_PR_SET_SECCOMP, _MODE_FILTER = 22, 2
_TERMINAL_REQUESTS = 0x5400


@dataclass(frozen=True)
class Rule:
    """`calls` give `error`, if `argument & mask` is among `values`; or with `unless`, if it is not."""

    calls: str
    error: int = errno.EPERM  # 0 is success, with nothing done
    argument: int = 0
    high_half: bool = False
    mask: int = 0xFFFFFFFF
    values: tuple[int, ...] = ()
    unless: bool = False


_ALWAYS = [
    Rule("io_uring_setup", errno.ENOSYS),  # its operations pass no filter
    Rule("add_key request_key keyctl"),
    # A Unix socket is reached through a read-only mount, and a vsock from any network namespace.
    Rule("socket", errno.EACCES, values=(socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK), unless=True),
    Rule("socketpair", errno.EACCES, 1, mask=0xF, values=(socket.SOCK_STREAM, socket.SOCK_SEQPACKET), unless=True),
]

BESIDE_NAMESPACES = _ALWAYS

BESIDE_LANDLOCK = [
    *_ALWAYS,
    Rule("connect listen sendmsg sendmmsg", errno.ENETUNREACH),
    Rule("sendto", errno.ENETUNREACH, 4, values=(0,), unless=True),
    Rule("sendto", errno.ENETUNREACH, 4, high_half=True, values=(0,), unless=True),
    # Landlock does not cover a file's attributes. Copying a file sets them, so these pretend to work.
    Rule("chmod fchmod fchmodat fchmodat2 chown fchown lchown fchownat utime utimes futimesat utimensat", 0),
    Rule("setxattr lsetxattr fsetxattr setxattrat removexattr lremovexattr fremovexattr removexattrat file_setattr", 0),
    Rule("ioctl", errno.ENOTTY, 1, mask=0xFFFFFF00, values=(_TERMINAL_REQUESTS,), unless=True),
    Rule("ioctl", errno.EPERM, 1, values=(termios.TIOCSTI, termios.TIOCLINUX)),
    # Before its version 3, nor does it cover truncation, and before 6, signals.
    Rule("truncate", errno.EACCES),
    Rule("open", errno.EACCES, 1, mask=os.O_ACCMODE | os.O_TRUNC, values=(os.O_RDONLY | os.O_TRUNC,)),
    Rule("openat", errno.EACCES, 2, mask=os.O_ACCMODE | os.O_TRUNC, values=(os.O_RDONLY | os.O_TRUNC,)),
    Rule("openat2", errno.ENOSYS),
    Rule("kill tkill rt_sigqueueinfo pidfd_send_signal"),
    Rule("shmget shmat shmctl semget semop semtimedop semctl msgget msgsnd msgrcv msgctl mq_open mq_unlink"),
    Rule("setsid setpgid", 0),  # every process stays in the group that is ended afterwards
]


def _instruction(code: int, operand: int, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
    return struct.pack("HBBI", code, skip_if_true, skip_if_false, operand)


def _compiled(rule: Rule, number: int) -> list[bytes]:
    body = []
    if rule.values:
        body += [_instruction(_LOAD, _ARGUMENTS_AT + 8 * rule.argument + 4 * rule.high_half)]
        body += [_instruction(_AND, rule.mask)]
        for later, value in reversed(list(enumerate(rule.values))):
            body += [_instruction(_IF_EQUAL, value, later + rule.unless, int(later == 0 and not rule.unless))]
    body += [_instruction(_RETURN, _ERROR | rule.error)]
    return [_instruction(_LOAD, _NUMBER_AT), _instruction(_IF_EQUAL, number, 0, len(body)), *body]


def install(rules: list[Rule]) -> None:
    if platform.machine() not in _ARCHITECTURES:
        raise OSError(errno.ENOSYS, f"no filter of system calls for {platform.machine()}")
    column, architecture = _ARCHITECTURES[platform.machine()]
    refuse = _instruction(_RETURN, _ERROR | errno.ENOSYS)
    program = [_instruction(_LOAD, _ARCHITECTURE_AT), _instruction(_IF_EQUAL, architecture, 1), refuse]
    program += [_instruction(_LOAD, _NUMBER_AT), _instruction(_IF_AT_LEAST, _X32_CALLS, 0, 1), refuse]
    for rule in rules:
        for name in rule.calls.split():
            if (number := _NUMBERS[name][column]) is not None:
                program += _compiled(rule, number)
    program += [_instruction(_RETURN, _ALLOW)]
    code = ctypes.create_string_buffer(b"".join(program))
    call("prctl", _PR_SET_SECCOMP, _MODE_FILTER, struct.pack("HP", len(program), ctypes.addressof(code)), 0, 0)
