"""The Python functions whose bytecode a recording does not follow, since they are machinery and not the program."""

import contextlib
import sys
from types import FunctionType

from fusee._native import Visibility

_TRANSPARENT = (
    # They only pass a call on.
    "fusee._reads.ReadCatcher.__torch_function__",
    "torch.overrides.redispatch_function",
    # So do the wrappers of torch.compile and torch.compiler.disable, under `without_dynamo`.
    "torch._dynamo.eval_frame._TorchDynamoContext.__call__.<locals>.compile_wrapper",
    "torch._dynamo.eval_frame.DisableContext.__call__.<locals>._fn",
)
_TRACED = ("torch._dynamo.eval_frame.OptimizedModule.", "torch._dynamo.external_utils.")
_HIDDEN = (
    # The recording itself.
    "fusee._recorder.",
    "fusee._reads.",
    "torch.overrides.TorchFunctionMode.",
    "torch._dynamo.",
    "torch._higher_order_ops.utils._in_hop_compile",
    # A custom op is on the tape, so each replay runs its Python.
    "torch._library.",
    # A module is imported, and an op is looked up, only once, whoever asks.
    "importlib._bootstrap.",
    "torch._ops._OpNamespace.__getattr__",
    "torch._ops.OpOverloadPacket.__getattr__",
)


def visibility_of(function: FunctionType) -> Visibility:
    name = f"{function.__globals__.get('__name__')}.{function.__code__.co_qualname}"
    if name == "torch.overrides.handle_torch_function":
        return Visibility.relay
    if name in _TRANSPARENT:
        return Visibility.transparent
    return Visibility.hidden if name.startswith(_HIDDEN) and not name.startswith(_TRACED) else Visibility.traced


def without_dynamo() -> contextlib.AbstractContextManager[None]:
    """Inside it, on this thread, a function that is under torch.compile just runs its Python."""
    frames = sys.modules.get("torch._dynamo.eval_frame")  # To import Dynamo would take seconds.
    return frames._use_eager_on_nested_compile() if frames else contextlib.nullcontext()
