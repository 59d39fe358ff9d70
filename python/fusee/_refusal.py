"""Why a recording cannot stand for its function, and where."""

import dis
import functools
import os
import sys
from collections.abc import Iterable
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


@functools.lru_cache(maxsize=4096)
def _is_ours(file: str) -> bool:
    return file.startswith(_OURS)


def users_line() -> Line:
    frame: FrameType = sys._getframe(1)
    while frame.f_back and _is_ours(frame.f_code.co_filename):
        frame = frame.f_back
    return frame.f_code, frame.f_lineno


def _lines_that(action: str, name: object, code: CodeType) -> list[int]:
    """`action` is LOAD or STORE."""
    return [
        (each.positions and each.positions.lineno) or code.co_firstlineno
        for each in dis.get_instructions(code)
        if each.opname in (f"{action}_ATTR", f"{action}_GLOBAL", f"{action}_DEREF") and each.argval == name
    ]


def line_that_stores(name: object, codes: Iterable[CodeType]) -> Line | None:
    return next(((code, line) for code in codes for line in _lines_that("STORE", name, code)), None)


def line_that_uses(name: object, codes: Iterable[CodeType]) -> Line | None:
    """One that reads the name, and does not also assign to it as `count += 1` does."""
    for code in codes:
        if uses := set(_lines_that("LOAD", name, code)) - set(_lines_that("STORE", name, code)):
            return code, min(uses)
    return None
