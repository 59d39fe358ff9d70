"""Decides which Python functions the tracer skips, because they are part of PyTorch's or Fusee's machinery.

The tracer watches the instructions of a `fusee.jit` function while it is recorded, to find the state that it touches.
src/python/capture/instruction_tracer.h defines each Visibility.
"""

from types import FunctionType

from fusee._capture import Visibility
from fusee._torch import tables

# Full names of functions that are skipped, while what they call is traced.
_TRANSPARENT = (
    "fusee._recording.reads.ReadCatcher.__torch_function__",
    "fusee._recording.wrappers.Unwrapper.__torch_dispatch__",
    *tables.FORWARDING_FUNCTIONS,
)
_RECORDING = ("fusee._recording.", "fusee._torch.")
# Prefixes of the names of functions that are skipped with all that they call. Importing is among them because a module
# is loaded only once, so a replay need not repeat it.
_HIDDEN = (*_RECORDING, *tables.MACHINERY, "importlib._bootstrap.")


def visibility_of(function: FunctionType) -> Visibility:
    name = f"{function.__globals__.get('__name__')}.{function.__code__.co_qualname}"
    if name == "torch.overrides.handle_torch_function":
        # Skip the dispatch to `__torch_function__`, and trace again where a forwarding function makes the real call.
        return Visibility.hidden_until_transparent
    if name in _TRANSPARENT:
        return Visibility.transparent
    is_hidden = name.startswith(_HIDDEN) and not name.startswith(tables.NOT_MACHINERY)
    return Visibility.hidden if is_hidden else Visibility.traced
