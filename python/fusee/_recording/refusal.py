"""The exceptions that say why a call cannot be replayed, and which line of the user's code is the cause."""

import sys
from types import CodeType, FrameType
from typing import TypeAlias

Line: TypeAlias = tuple[CodeType, int]

# A message names the line that called into these packages.
_PASSED_OVER = frozenset({"torch", "fusee", "numpy", *sys.stdlib_module_names})


class CannotFollow(Exception):
    """The call cannot be replayed. `reason` completes a sentence that starts with "it". `line` defaults to the
    innermost line of the user's code on the stack."""

    def __init__(self, reason: str, line: Line | None = None) -> None:
        code, number = line or users_line()
        super().__init__(f"{code.co_filename}:{number}: it {reason}")
        self.reason, self.line = reason, (code, number)


class NeedsEager(CannotFollow):
    """The call must run in eager, since torch.compile might also lose some of its behaviour."""


def users_line() -> Line:
    frame: FrameType = sys._getframe(1)
    while frame.f_back and str(frame.f_globals.get("__name__")).partition(".")[0] in _PASSED_OVER:
        frame = frame.f_back
    return frame.f_code, frame.f_lineno
