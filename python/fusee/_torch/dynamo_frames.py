"""Follows Dynamo from outside a back end: each call of a compiled function, and why each frame is compiled.

All of it only serves reports, so whatever a release of PyTorch lacks is left out, and is no error.
"""

import functools
import pkgutil
import sys
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any, NamedTuple

from torch import fx

from fusee._torch import internals


class Break(NamedTuple):
    reason: str
    filename: str
    line: int | None


class FrameCompile(NamedTuple):
    code: CodeType
    why_again: str | None  # The guard that failed, if the frame had been compiled before.
    is_over_limit: bool  # Whether Dynamo has given up, since it has compiled the frame too often.
    failure: Break | None  # Why Dynamo has left the whole frame to eager.


def observe_calls(hook_for: Callable[[Any, Any], Callable[[], Callable[[], None]] | None]) -> None:
    """From now on, torch.compile asks `hook_for(backend, function)` for a hook. It runs as each call of the compiled
    function starts, and returns what runs as the call ends."""
    context = pkgutil.resolve_name("torch._dynamo.eval_frame:OptimizeContext")
    original = context.__call__

    @functools.wraps(original)
    def wrap(self: Any, function: Any) -> Any:
        # For a module, Dynamo comes here again with its forward.
        if not vars(self).get("_has_asked_fusee") and callable(getattr(self, "callback", None)):
            self._has_asked_fusee = True
            if hook := hook_for(internals.innermost_backend(self.callback), function):
                getattr(self, "enter_exit_hooks", []).append(hook)
        return original(self, function)

    internals.hide_from_dynamo(wrap)
    context.__call__ = wrap


def _break_of(reason: Any) -> Break | None:
    if not getattr(reason, "graph_break", False) or not reason.user_stack:
        return None
    return Break(reason.reason, reason.user_stack[-1].filename, reason.user_stack[-1].lineno)


def break_after(graph: fx.GraphModule) -> Break | None:
    """The graph break that has ended one of Dynamo's graphs, if any."""
    return _break_of(getattr(graph, "compile_subgraph_reason", None))


def count_breaks() -> int:
    return len(_all_breaks())


def latest_break_since(count: int) -> Break | None:
    return _break_of(_all_breaks()[-1]) if count_breaks() > count else None


def _all_breaks() -> list[Any]:
    return getattr(sys.modules.get("torch._dynamo.utils"), "graph_break_reasons", [])


def ending_compile() -> FrameCompile | None:
    """What Dynamo has found in the compile whose span is closing on this thread, read from its stack frame."""
    frame: FrameType | None = sys._getframe()
    while frame and (frame.f_code.co_name, frame.f_globals.get("__name__")) != (
        "_compile",
        "torch._dynamo.convert_frame",
    ):
        frame = frame.f_back
    found = frame.f_locals if frame else {}
    if not isinstance(code := found.get("code"), CodeType):
        return None
    failure = None
    if reason := found.get("fail_reason"):
        filename, line = found.get("fail_user_frame_filename"), found.get("fail_user_frame_lineno")
        failure = Break(reason, filename or code.co_filename, line or code.co_firstlineno)
    return FrameCompile(code, found.get("recompile_reason"), bool(found.get("exceeded")), failure)
