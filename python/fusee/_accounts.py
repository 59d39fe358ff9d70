"""Helpers for charging the time of a call to accounts, which src/support/call_log.h describes."""

import functools
import os
from collections import Counter
from collections.abc import Callable
from typing import Any, TypeVar

from fusee import _native

_Copy = TypeVar("_Copy")


def charged(account: _native.Account, function: Callable[..., Any]) -> Callable[..., Any]:
    def run(*args: Any, **kwargs: Any) -> Any:
        with account.charge():
            return function(*args, **kwargs)

    return run


def place(filename: str, line: int | None) -> str:
    return f"{os.path.basename(filename)}:{line}"


def name_of(function: object) -> str:
    """The name by which a report knows a function, a method or a module."""
    name = getattr(function, "__qualname__", None)
    return name if isinstance(name, str) and name else type(function).__name__


@functools.lru_cache(maxsize=1024)
def copy_account(what: str) -> _native.Account:
    return _native.Account("copies", f"a copy of {what}", "Use contiguous tensors that do not overlap each other.")


def copy(copies: Counter[str], what: str, size: int, make: Callable[[], _Copy]) -> _Copy:
    """Returns `make()`, which copies `size` bytes. The copy is counted, timed and traced."""
    copies[what] += size
    with copy_account(what).charge(), _native.Span("copy") as span:
        span.describe(f"{size} bytes of {what}")
        return make()
