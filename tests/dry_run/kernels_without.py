"""Makes a child process see a kernel that lacks some system calls, as in a container or on an older Linux."""

import ctypes
import errno
import platform
import struct

UNSHARE = {"x86_64": 272, "aarch64": 97}[platform.machine()]
LANDLOCK = 444


def without(*numbers):
    """A preexec_fn."""
    load, if_equal, answer = 0x20, 0x15, 0x06
    program = [(load, 0, 0, 0)]
    for number in numbers:
        program += [(if_equal, 0, 1, number), (answer, 0, 0, 0x50000 | errno.ENOSYS)]
    program += [(answer, 0, 0, 0x7FFF0000)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *instruction) for instruction in program))
    prctl = ctypes.CDLL(None).prctl

    def install():
        no_new_privileges, seccomp, filtered = 38, 22, 2
        assert prctl(no_new_privileges, *map(ctypes.c_long, (1, 0, 0, 0))) == 0
        assert prctl(seccomp, ctypes.c_long(filtered), struct.pack("HP", len(program), ctypes.addressof(code))) == 0

    return install


KERNELS = {"namespaces": None, "landlock": without(UNSHARE), "none": without(UNSHARE, LANDLOCK)}
