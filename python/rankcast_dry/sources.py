"""Finds the line that a person would blame: the innermost one outside PyTorch's plumbing and the dry run itself."""

from __future__ import annotations

import functools
import os
import re
import sys
import threading
from types import FrameType
from typing import NamedTuple

_PLUMBING = re.compile(
    r"/rankcast_dry/|^<frozen |/contextlib\.py$|/triton/|/torchinductor_cache_dir/"
    r"|/deepspeed/(utils/nvtx|runtime/zero/linear)"
    r"|/torch/(nn/|_\w+|functional|overrides|storage|autograd/|amp/|cuda/|utils/(?!data/)|distributed/(tensor/|pipelining/|_func))"
)


class Source(NamedTuple):
    file: str
    function: str
    line: int

    def __str__(self) -> str:
        return f"{os.path.basename(self.file)}:{self.line}"


@functools.cache
def is_plumbing(file: str) -> bool:
    return _PLUMBING.search(file) is not None


def main_frame() -> FrameType | None:
    return sys._current_frames().get(threading.main_thread().ident or 0)


def _innermost_of_script(frame: FrameType) -> FrameType:
    while is_plumbing(frame.f_code.co_filename) and frame.f_back:
        frame = frame.f_back
    return frame


def source_of(frame: FrameType) -> Source:
    frame = _innermost_of_script(frame)
    if is_plumbing(frame.f_code.co_filename):
        frame = _innermost_of_script(main_frame() or frame)  # autograd's thread works for the line that waits for it
    return Source(frame.f_code.co_filename, frame.f_code.co_name, frame.f_lineno)
