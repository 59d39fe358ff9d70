"""Decides which Python functions the tracer skips, because they are part of PyTorch's or Fusee's machinery."""

from types import FunctionType

from fusee._native import Visibility
from fusee._torch import tables

_TRANSPARENT = ("fusee._recording.reads.ReadCatcher.__torch_function__", *tables.FORWARDING_FUNCTIONS)
_RECORDING = ("fusee._recording.recorder.", "fusee._recording.reads.", "fusee._torch.")
_HIDDEN = (*_RECORDING, *tables.MACHINERY, "importlib._bootstrap.")  # A module is imported only once, whoever asks.


def visibility_of(function: FunctionType) -> Visibility:
    name = f"{function.__globals__.get('__name__')}.{function.__code__.co_qualname}"
    if name == "torch.overrides.handle_torch_function":
        return Visibility.hidden_until_transparent
    if name in _TRANSPARENT:
        return Visibility.transparent
    is_hidden = name.startswith(_HIDDEN) and not name.startswith(tables.NOT_MACHINERY)
    return Visibility.hidden if is_hidden else Visibility.traced
