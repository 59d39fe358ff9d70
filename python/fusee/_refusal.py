"""Why a recording cannot stand for its function, and where."""

import functools
import os
import sys
from types import CodeType, FrameType
from typing import TypeAlias

import torch

Line: TypeAlias = tuple[CodeType, int]

_OURS = tuple(os.path.dirname(file) + os.sep for file in (torch.__file__, __file__))


class CannotFollow(Exception):
    """`reason` follows the word "it". Without a `line`, the user's innermost line on the stack is meant."""

    def __init__(self, reason: str, line: Line | None = None) -> None:
        code, number = line or users_line()
        super().__init__(f"{code.co_filename}:{number}: it {reason}")
        self.reason = reason


class NeedsEager(CannotFollow):
    """The call must run in eager, since torch.compile might not do all that it does either."""


@functools.lru_cache(maxsize=4096)
def _is_ours(file: str) -> bool:
    return file.startswith(_OURS)


def users_line() -> Line:
    frame: FrameType = sys._getframe(1)
    while frame.f_back and _is_ours(frame.f_code.co_filename):
        frame = frame.f_back
    return frame.f_code, frame.f_lineno
