"""Times what PyTorch does in the gaps between its own spans, and Python's full garbage collections."""

import contextlib
import functools
import gc
import importlib
import sys
import threading
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any, TypeAlias

from fusee import _native
from fusee._torch.tables import IMPORTED_BY_AOT_AUTOGRAD, TIMED

Timer: TypeAlias = Callable[[str], contextlib.AbstractContextManager[object]]

_lock = threading.Lock()


@contextlib.contextmanager
def installed(timer: Timer) -> Iterator[None]:
    """Within this block, each function of TIMED runs inside `timer(name)`."""
    with contextlib.ExitStack() as undo:
        # Only one thread installs the timers, since two sets of patches could be undone in the wrong order. A second
        # thread uses those of the first.
        if _lock.acquire(blocking=False):
            undo.callback(_lock.release)
            for owner, name, function in found():
                setattr(owner, name, _timed(function, timer))
                undo.callback(setattr, owner, name, function)
        yield


def found() -> Iterator[tuple[object, str, FunctionType]]:
    """Each function of TIMED that exists and is imported, with the module or class that holds it, and its name
    there."""
    for module, paths in TIMED.items():
        for path in paths:
            owner: object = sys.modules.get(module)
            *classes, name = path.split(".")
            for part in classes:
                owner = getattr(owner, part, None)
            function = getattr(owner, "__dict__", {}).get(name)
            if isinstance(function, FunctionType):
                yield owner, name, function


def _timed(function: FunctionType, timer: Timer) -> Callable[..., Any]:
    @functools.wraps(function)
    def timed(*arguments: Any, **keywords: Any) -> Any:
        with timer(function.__qualname__):
            return function(*arguments, **keywords)

    return timed


def time_late_imports() -> None:
    """Imports, each in its own span, the modules that AOTAutograd's first run in a process would import."""
    for module in ("fusee._backend.by_tracing", *IMPORTED_BY_AOT_AUTOGRAD):
        if module not in sys.modules:
            with _native.Span(f"import {module}", _native.Kind.torch), contextlib.suppress(ImportError):
                importlib.import_module(module)


@contextlib.contextmanager
def collections_timed() -> Iterator[None]:
    """Gives each full garbage collection a span. With torch and a model loaded, one takes tenths of a second."""
    thread = threading.get_ident()
    spans: list[_native.Span] = []

    def observe(phase: str, facts: dict[str, int]) -> None:
        if facts["generation"] < 2 or threading.get_ident() != thread:
            return
        if phase == "start":
            spans.append(_native.Span("Python's garbage collector", _native.Kind.pause))
        elif spans:
            spans.pop().close()

    gc.callbacks.append(observe)
    try:
        yield
    finally:
        gc.callbacks.remove(observe)
