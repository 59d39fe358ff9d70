"""Says where the time of a call under torch.compile goes: guards, compiles, graph breaks and fallbacks.

Between two graphs, only Dynamo's code runs. That time is charged to the break which ended the first of them.
"""

import re
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import fx

from fusee import _accounts, _native
from fusee._backend.assemble import BoxedFunction
from fusee._torch import dynamo_frames, internals

_GUARDS_PART = "guards"
_GUARDS = (
    _GUARDS_PART,
    "Dynamo's guards and wrappers, and any Python outside its graphs",
    "For inference, fusee.jit checks less. Or compile a larger function.",
)
_BREAK_REMEDY = (
    "Move that step out of the compiled function, or write it with tensor ops, such as torch.where. "
    "With fullgraph=True, PyTorch explains each break."
)
# The first whose pattern is found in the guard that failed.
_GUARD_REMEDIES = {
    r"^2 <= .*\.size\(|size mismatch.*expected [01],": (
        "PyTorch compiles a size of 0 or 1 apart. Warm up with that size."
    ),
    r"(size|stride|rank) mismatch|\.(size|stride)\(": "Compile with dynamic=True, or pad the inputs to a few sizes.",
    r"": "Keep that the same from call to call, or pass a number that varies as a tensor.",
}
_FRAME_SPAN = "dynamo"


def _first_sentence(text: str) -> str:
    """Dynamo's messages start with a title, and go on for many lines."""
    return text.strip().partition("\n")[0].rstrip(". ")


def _break_cause(found: dynamo_frames.Break) -> tuple[str, str, str]:
    where = _accounts.place(found.filename, found.line)
    reason = _first_sentence(found.reason)
    if reason.startswith(("generic_jump", "Data-dependent branching")):
        reason = "Python branches on a tensor's value"
    return "graph breaks", f"{where}: {reason}", _BREAK_REMEDY


@dataclass
class _Compile:
    account: _native.Account
    charge: _native.Charge
    earlier_breaks: int
    has_graph: bool = False


class _State(threading.local):
    compile: _Compile | None = None


_state = _State()


def follow_dynamo(is_ours: Callable[[Any], bool]) -> None:
    """From now on, each function that is compiled with a back end for which `is_ours` holds has a log of its calls."""

    def hook_for(backend: Any, function: Any) -> Callable[[], _native.Charge] | None:
        return (
            _native.CallLog(_accounts.name_of(function), _native.Account(*_GUARDS)).begin if is_ours(backend) else None
        )

    def start_compile(span: str, _is_outermost: bool) -> None:
        if span == _FRAME_SPAN and _native.current_log() and is_ours(internals.backend_in_use()):
            account = _native.Account(_native.COMPILING.part, "", "", absorbs=True)
            _state.compile = _Compile(account, account.charge(), dynamo_frames.count_breaks())

    dynamo_frames.observe_calls(hook_for)
    dynamo_frames.end_abandoned_calls(_native.Charge)
    internals.observe_spans(start_compile, _end_compile)


def _end_compile(span: str) -> None:
    if span != _FRAME_SPAN or not (ended := _state.compile):
        return
    _state.compile = None
    ended.charge()
    if not (frame := dynamo_frames.ending_compile()):
        return
    function = re.sub(r"^torch_dynamo_resume_in_(.*)_at_(\d+)$", r"\1 from line \2", frame.name)
    if frame.code:
        function += f" ({_accounts.place(frame.code.co_filename, frame.code.co_firstlineno)})"
    guard = re.sub(r"^[\d/_]+: |\s+# .*", "", _first_sentence(frame.why_again or ""))
    remedy = next(remedy for pattern, remedy in _GUARD_REMEDIES.items() if re.search(pattern, guard))
    if guard:
        ended.account.set_cause(_native.COMPILING_AGAIN, f"{function}, as this guard failed: {guard}", remedy)
    else:
        ended.account.set_cause(_native.COMPILING.part, function, _native.COMPILING.remedy)

    # A frame that has given no graph runs in eager, in the time between graphs in which Dynamo met it.
    if not (between := ended.charge.previous) or ended.has_graph:
        return
    if frame.is_over_limit:
        # Calls that still match a graph are charged to the same account for their guards.
        stopped = f"Dynamo has stopped compiling {function}, as this guard kept failing: {guard}"
        between.set_cause("eager", f"{stopped}. This time includes the guards of all calls", remedy)
    elif between.part == _GUARDS_PART and (
        found := dynamo_frames.latest_break_since(ended.earlier_breaks) or frame.failure
    ):
        between.set_cause(*_break_cause(found))


def timed_forward(graph: fx.GraphModule, function: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps the function that one of Dynamo's graphs was compiled into."""
    if _state.compile:
        _state.compile.has_graph = True
    if not (found := dynamo_frames.break_after(graph)):
        return _accounts.charged(_native.BINDING, function)
    after = _native.Account(*_break_cause(found))

    def run(*arguments: Any) -> Any:
        with _native.BINDING.charge() as charge:
            result = function(*arguments)
            charge.close_for(after)
            return result

    return run


def backward_log() -> _native.CallLog:
    """A log for the backward graph of the one being compiled. Autograd runs that outside the compiled function."""
    forward = _native.current_log()
    return _native.CallLog(f"the backward pass of {forward.name if forward else 'a graph'}", _native.BINDING)


def timed_backward(log: _native.CallLog, function: BoxedFunction) -> BoxedFunction:
    def run(arguments: list[Any], /) -> Any:
        with log.begin():
            return function(arguments)

    vars(run).update(vars(function))
    return run
