"""Finds the line that a person would blame: the innermost one outside PyTorch's plumbing and the dry run itself."""

from __future__ import annotations

import functools
import os
import re
from types import FrameType
from typing import NamedTuple

_PLUMBING = re.compile(
    r"/rankcast_dry/|^<frozen |/contextlib\.py$|/triton/|/deepspeed/(utils/nvtx|runtime/zero/linear)"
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


def source_of(frame: FrameType) -> Source:
    while is_plumbing(frame.f_code.co_filename) and frame.f_back:
        frame = frame.f_back
    return Source(frame.f_code.co_filename, frame.f_code.co_name, frame.f_lineno)
