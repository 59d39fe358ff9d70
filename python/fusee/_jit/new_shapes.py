"""Decides how long a new shape runs in eager before it is recorded.

A recording takes about the same time for any shape, and for a small call that is more than eager takes. So a shape is
recorded once native runs of its calls so far would have saved that time.

An *occasional* call is one that puts new tensors in its arguments, as a prompt fills a cache. Most of its shapes never
come again, so each runs in eager once in any case.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from fusee._jit.signature import Call

# A function with a few fixed shapes should be warm after one call of each.
_ALWAYS_RECORDED = 8
_MOST_EAGER_CALLS = 16  # For one shape, since the estimates may be wrong.
_MOST_REMEMBERED = 4096


def _elements_of(call: Call) -> int:
    return max(sum(x.numel() for x in call.tensors), 1)


@dataclass
class _Pace:
    """Estimates the time of a call from the size of its arguments."""

    seconds: float = 0
    elements: int = 0

    def add(self, call: Call, seconds: float) -> None:
        self.seconds += seconds
        self.elements += _elements_of(call)

    def seconds_for(self, call: Call) -> float:
        return self.seconds * _elements_of(call) / max(self.elements, 1)


class NewShapes:
    """Keeps the times of the calls that have one outline."""

    def __init__(self) -> None:
        self._eager_calls: dict[int, int] = {}  # By the hash of the signature.
        self._latest_in_eager = b""
        self._is_occasional = False
        self._recordings = 0
        self._recording_seconds = float("inf")  # Of the quickest.
        self._native = _Pace()
        self._eager = _Pace()

    def note_recording(self, call: Call, recording_seconds: float, native_seconds: float) -> None:
        """For a recording that an earlier program has served."""
        self._recordings += 1
        self._recording_seconds = min(self._recording_seconds, recording_seconds)
        self._native.add(call, native_seconds)

    def note_occasional(self, call: Call) -> None:
        self._is_occasional = True
        self._eager_calls.setdefault(hash(call.key), 1)

    def is_better_in_eager(self, call: Call) -> bool:
        calls = self._eager_calls.get(hash(call.key), 0)
        if self._is_occasional and calls == 0:
            return True
        is_warming_up = call.key == self._latest_in_eager
        if self._recordings < _ALWAYS_RECORDED or is_warming_up or calls >= _MOST_EAGER_CALLS:
            return False
        return (calls + 1) * (self._eager.seconds_for(call) - self._native.seconds_for(call)) < self._recording_seconds

    def run_in_eager(self, function: Callable[..., Any], call: Call) -> Any:
        if len(self._eager_calls) >= _MOST_REMEMBERED:
            self._eager_calls.clear()
        self._eager_calls[hash(call.key)] = self._eager_calls.get(hash(call.key), 0) + 1
        self._latest_in_eager = call.key
        start = time.perf_counter()
        result = function(*call.args, **call.kwargs)
        self._eager.add(call, time.perf_counter() - start)
        return result
