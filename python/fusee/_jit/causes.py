"""The accounts that a jitted function's time is charged to: what a report says of each way in which a call can go."""

import functools

from fusee import _accounts, _native
from fusee._recording.refusal import CannotFollow, NeedsEager

_MOST_REMEMBERED = 256

GUARDS = _native.Account(
    "guards",
    "checking the arguments and the state that the function reads, and building its result",
    "Give a call more work, such as a larger batch.",
)
FIRST_RECORDING = _native.Account(
    "compiling", "the first recording, and its compile", "Make a call before the ones that matter.", absorbs=True
)
NEW_ARGUMENTS = _native.Account(
    _native.COMPILING_AGAIN,
    "recorded again, for arguments with new shapes or new Python values",
    "Pad the inputs to a few sizes, and pass a number that varies as a tensor. Or use torch.compile with dynamic=True.",
    absorbs=True,
)
NEW_READ = _native.Account(
    _native.COMPILING_AGAIN,
    "recorded again, as a value that Python reads from a tensor was new",
    "Keep that value in a tensor, and choose with torch.where.",
    absorbs=True,
)
RARE_SHAPE = _native.Account(
    "eager",
    "a shape that had not come often enough to pay for a recording",
    "Pad the inputs to a few sizes, or use torch.compile with dynamic=True.",
)
BUSY = _native.Account("eager", "another thread was recording", "Make a call of each shape before threads start.")


@functools.lru_cache(_MOST_REMEMBERED)
def changed_state(names: str) -> _native.Account:
    return _native.Account(
        _native.COMPILING_AGAIN,
        f"recorded again, as state that it reads had changed: {names}",
        "Keep that the same from call to call, or hold it in a tensor that is updated in place.",
        absorbs=True,
    )


def handed_over(cause: CannotFollow) -> _native.Account:
    code, line = cause.line
    return _handed_over(isinstance(cause, NeedsEager), f"{_accounts.place(code.co_filename, line)}: it {cause.reason}")


@functools.lru_cache(_MOST_REMEMBERED)
def _handed_over(is_eager: bool, text: str) -> _native.Account:
    part = "eager" if is_eager else "handing over"
    return _native.Account(part, f"fusee.jit cannot replay it. {text}", "Move that step out of the jitted function.")
