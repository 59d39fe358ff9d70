"""What tells one call of a jitted function from another, beyond what the native reader knows itself."""

import dataclasses
import enum
import numbers
from collections.abc import Mapping
from types import BuiltinFunctionType, FunctionType
from typing import Any

import torch
from torch.overrides import _get_current_function_mode_stack
from torch.utils._device import DeviceContext
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

from fusee import _native
from fusee._recorder import Recorder, described
from fusee._refusal import CannotFollow

_BY_TEXT = (numbers.Number, str, bytes, range, torch.dtype, torch.device, torch.layout, torch.memory_format)


class Observed(CannotFollow):
    """Something is watching the ops, so they must run in eager."""


class Nested(Exception):
    """Another jitted function is being recorded, and this one is part of it."""


_kept: dict[int, object] = {}


def _identity(value: object) -> int:
    """Of a class or of code, which is kept so that no other gets its id."""
    _kept[id(value)] = value
    return id(value)


def _stand_in(value: Any) -> tuple[Any, ...]:
    kind = _identity(type(value))
    if isinstance(value, enum.Enum):
        return kind, value.name, repr(value.value)
    if isinstance(value, _BY_TEXT):
        return kind, repr(value)
    if isinstance(value, slice):
        return kind, value.start, value.stop, value.step
    if isinstance(value, (tuple, list)):
        return kind, *value
    if isinstance(value, Mapping):
        return kind, *value.items()
    if isinstance(value, type) or (isinstance(value, BuiltinFunctionType) and _is_free(value)):
        return kind, _identity(value)
    if dataclasses.is_dataclass(value):
        return kind, {field.name: getattr(value, field.name) for field in dataclasses.fields(value)} | getattr(
            value, "__dict__", {}
        )
    if isinstance(value, FunctionType):
        named = [value.__globals__.get(name) for name in value.__code__.co_names]
        data = [each for each in named if isinstance(each, (torch.Tensor, *_BY_TEXT))]
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        return _identity(value.__code__), id(value.__globals__), value.__defaults__, value.__kwdefaults__, cells, data
    if isinstance(value, torch.Tensor):
        raise CannotFollow(f"is given {described(value)}")
    raise CannotFollow(f"is given {described(value)}, which may change unseen")


def _is_free(function: BuiltinFunctionType) -> bool:
    """Not a method of some object."""
    return function.__self__ is None or isinstance(function.__self__, (type, type(torch)))


def _surroundings() -> str:
    modes = _get_current_dispatch_mode_stack()
    if any(isinstance(mode, Recorder) for mode in modes):
        raise Nested
    function_modes = _get_current_function_mode_stack()
    others = [mode for mode in function_modes if not (isinstance(mode, DeviceContext) and mode.device.type == "cpu")]
    if modes or others:
        raise Observed(f"is called under {type([*modes, *others][0]).__name__}")
    if torch._C._is_tracing() or torch._C._are_functorch_transforms_active():
        raise Observed("is called under torch.jit.trace or torch.func")
    return str(torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu"))


reader = _native.CallReader(
    _stand_in,
    _surroundings,
    [
        torch._C._is_any_autocast_enabled,
        torch._C._len_torch_dispatch_stack,
        torch._C._is_torch_function_mode_enabled,
        torch._C._are_functorch_transforms_active,
        torch._C._is_tracing,
    ],
)
