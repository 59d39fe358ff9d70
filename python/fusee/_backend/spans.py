"""Gathers the spans of each first call, PyTorch's and ours, for its report and for the option `trace`."""

import contextlib
import functools
import logging
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any

from fusee import _native
from fusee._backend import torch_timers
from fusee._torch import internals, tables

_started_files: set[str] = set()


class FirstCall:
    """The timeline of a first call: from the start of PyTorch's outermost span to the end of the first compiled run."""

    def __init__(self, *, began_in_torch: bool) -> None:
        self.began_in_torch = began_in_torch
        self.timeline = _native.Timeline()
        self.torch_spans: list[tuple[str, _native.Span]] = []
        self.times_torch = False
        self._path = ""
        self._has_run = False
        self._until_compiled = contextlib.ExitStack()
        self._until_compiled.enter_context(self.timeline)
        self._timers = self._until_compiled.enter_context(contextlib.ExitStack())

    def trace_to(self, path: str) -> None:
        """Sets the trace file. A process replaces each file once, and then appends its first calls to it."""
        if not path or self._path:
            return
        path = os.path.abspath(path)
        if path not in _started_files:
            with _native.Span("start the trace"):
                _native.start_trace_file(path)
            _started_files.add(path)
        _native.enable_perf_map()
        self._path = path
        self.time_torch()

    def time_torch(self) -> None:
        """Fills the gaps between PyTorch's own spans."""
        if self.times_torch:
            return
        self.times_torch = True
        with _native.Span("install timers"):
            self._timers.enter_context(torch_timers.installed(_timer))
            self._until_compiled.enter_context(torch_timers.collections_timed())

    def time_aot_autograd(self) -> None:
        """Call just before AOTAutograd runs. Its functions can get their timers only once they have been imported."""
        if self.times_torch:
            torch_timers.time_late_imports()
            with _native.Span("install timers"):
                self._timers.close()
                self._timers.enter_context(torch_timers.installed(_timer))

    def end_compile(self) -> None:
        while self.torch_spans:
            self.torch_spans.pop()[1].close()
        if self._path:
            with _native.Span("write the trace"):
                self._write()
        self._until_compiled.close()

    def ended_by(self, function: Callable[[list[Any]], Any]) -> Callable[[list[Any]], Any]:
        """Wraps a compiled function so that it writes the rest of the trace after its first run."""
        if not self._path:
            return function
        waiting = [self]

        def traced(arguments: list[Any], /) -> Any:
            if not waiting:
                return function(arguments)
            try:
                with torch_timers.collections_timed():
                    return function(arguments)
            finally:
                while waiting:
                    waiting.pop()._end_run()

        return traced

    def _end_run(self) -> None:
        if not self._has_run:
            self._has_run = True
            self.timeline.enclose("first call")
        self._write()

    def _write(self) -> None:
        try:
            self.timeline.append_to(self._path)
        except RuntimeError as error:
            logging.getLogger("fusee").warning("Fusee: %s", error)


class _State(threading.local):
    call: FirstCall | None = None


_state = _State()


@contextlib.contextmanager
def first_call(path: str) -> Iterator[FirstCall]:
    """Yields the FirstCall that is in progress on this thread, or else a new one that lasts for this block."""
    with contextlib.ExitStack() as stack:
        if _state.call is None:
            _state.call = FirstCall(began_in_torch=False)
            stack.callback(_end_compile)
        _state.call.trace_to(path)
        yield _state.call


def _end_compile() -> None:
    call, _state.call = _state.call, None
    if call is not None:
        call.end_compile()


def follow_torch(trace_of: Callable[[Any], str]) -> None:
    """From now on, records PyTorch's spans too. `trace_of(backend)` gives the trace file in a back end's options."""
    internals.observe_spans(functools.partial(_open, trace_of), _close)


def _open(trace_of: Callable[[Any], str], name: str, outermost: bool) -> None:
    if outermost and _state.call is not None and _state.call.torch_spans:
        _end_compile()  # An interrupt kept the previous compile from closing its spans.
    fresh = _state.call is None
    call = _state.call = _state.call or FirstCall(began_in_torch=True)
    call.torch_spans.append((name, _native.Span(name, _native.Kind.torch)))
    if fresh:
        # Tracing starts here, since Dynamo does most of its work before it calls the back end. The back end will report
        # any mistake in the options.
        with contextlib.suppress(ValueError, RuntimeError):
            call.trace_to(trace_of(internals.backend_in_use()))


def _close(name: str) -> None:
    call = _state.call
    if call is None or all(name != known for known, _ in call.torch_spans):
        return
    closed = None
    while closed != name:
        closed, span = call.torch_spans.pop()
        span.close()
    if not call.torch_spans and call.began_in_torch:
        _end_compile()


@contextlib.contextmanager
def _timer(name: str) -> Iterator[None]:
    spans = _state.call.torch_spans if _state.call else []
    if not (spans and spans[-1][0].startswith(tables.SPANS_WITH_GAPS)):
        yield
        return
    spans.append((name, _native.Span(name, _native.Kind.torch)))
    try:
        yield
    finally:
        _close(name)
