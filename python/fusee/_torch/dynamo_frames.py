"""Follows Dynamo from outside a back end: each call of a compiled function, and why each frame is compiled.

All of it only serves reports, so whatever a release of PyTorch lacks is left out, and is no error.
"""

import functools
import inspect
import pkgutil
import re
import sys
from collections.abc import Callable, Mapping
from types import CodeType, FrameType
from typing import Any, NamedTuple

from torch import fx, nn

from fusee._torch import internals


class Break(NamedTuple):
    reason: str
    filename: str
    line: int | None


class FrameCompile(NamedTuple):
    name: str
    code: CodeType | None  # None for a built-in function.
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
            if hook := hook_for(internals.innermost_backend(self.callback), _as_written(function)):
                getattr(self, "enter_exit_hooks", []).append(hook)
        return original(self, function)

    internals.hide_from_dynamo(wrap)
    context.__call__ = wrap


def end_abandoned_calls(kind: type[Callable[[], None]]) -> None:
    """Runs the hooks' results of this `kind` where Dynamo forgets to: as it raises that fullgraph=True has found no
    frame to compile. They would otherwise wait in the traceback, which a notebook keeps."""
    module: Any = pkgutil.resolve_name("torch._dynamo.eval_frame")
    if not (original := getattr(module, "get_skip_reasons", None)):  # Only that error's message asks for them.
        return

    @functools.wraps(original)
    def get_skip_reasons() -> Any:
        for end_call in sys._getframe(1).f_locals.get("cleanups", ()):
            if isinstance(end_call, kind):
                end_call()
        return original()

    module.get_skip_reasons = get_skip_reasons


def _as_written(function: Any) -> Any:
    """The module in place of its `_call_impl`, which is what `module.compile()` hands to Dynamo."""
    return function.__self__ if getattr(function, "__func__", None) is nn.Module._call_impl else function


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
    name, why_again = code.co_name, found.get("recompile_reason")
    source: CodeType | None = code
    if (wrapped := _wrapped_by(code, found)) is not None:
        name, source, why_again = _see_through_wrapper(wrapped, why_again)
    failure = None
    if reason := found.get("fail_reason"):
        filename, line = found.get("fail_user_frame_filename"), found.get("fail_user_frame_lineno")
        start = source or code
        failure = Break(reason, filename or start.co_filename, line or start.co_firstlineno)
    return FrameCompile(name, source, why_again, bool(found.get("exceeded")), failure)


def _wrapped_by(code: CodeType, found: Mapping[str, Any]) -> Any:
    """Dynamo compiles no frame of PyTorch's own, so it wraps a stock module or function in `inner(*args, **kwargs)`.
    If `code` is that wrapper, returns what it calls."""
    if (found.get("globals", {}).get("__name__"), code.co_name) != ("torch._dynamo.external_utils", "inner"):
        return None
    return found.get("locals", {}).get("fn")


def _see_through_wrapper(wrapped: Any, guard: str | None) -> tuple[str, CodeType | None, str | None]:
    """The name and code of what Dynamo has wrapped, and the wrapper's guard in terms of its parameters."""
    function = _as_written(wrapped)
    if isinstance(function, nn.Module):
        name, function = f"{type(function).__name__}.forward", function.forward
    else:
        name = getattr(function, "__name__", type(function).__name__)
    code = getattr(inspect.unwrap(function), "__code__", None)
    is_method = inspect.ismethod(function)
    parameters = code.co_varnames[is_method : code.co_argcount] if code else ()
    names = {f"args[{index}]": parameter for index, parameter in enumerate(parameters)}
    if is_method:
        names["fn" if isinstance(wrapped, nn.Module) else "fn.__self__"] = "self"
    variable = r"(?<![\w.])(?:args\[\d+]|kwargs\['(\w+)']|fn(?:\.__self__)?\b)"
    return name, code, guard and re.sub(variable, lambda match: match[1] or names.get(match[0], match[0]), guard)
