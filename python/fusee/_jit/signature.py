"""The Python half of reading a call's signature: the arguments and modes that the native `CallReader` does not know."""

import dataclasses
import enum
import gc
import numbers
from collections import UserDict, defaultdict
from collections.abc import Hashable, Mapping
from types import BuiltinFunctionType, FunctionType, GetSetDescriptorType, MemberDescriptorType, SimpleNamespace
from typing import Any, NamedTuple

import torch

from fusee import _capture
from fusee._jit.object_kinds import CONSTANTS, native_base
from fusee._recording.recorder import Recorder, described
from fusee._recording.refusal import CannotFollow, NeedsEager
from fusee._torch import internals

_BY_TEXT = (numbers.Number, str, bytes, range, torch.dtype, torch.device, torch.layout, torch.memory_format)


class Nested(Exception):
    """The back end is recording a graph, and this call is part of it."""


class _PlainClasses(dict[type, bool]):
    """Tells for each class whether its instances are *plain objects*, whose `__dict__` holds all their state. The
    signature of such an object is its class and that dict.

    A module does not count, since its weights would be neither frozen nor packed.
    """

    def __missing__(self, cls: type) -> bool:
        members = [(name, value) for base in cls.__mro__ for name, value in vars(base).items()]
        lookups = [value for name, value in members if name == "__dict__"]
        self[cls] = (
            native_base(cls) in (object, SimpleNamespace)
            and not issubclass(cls, (torch.nn.Module, enum.Enum, Mapping, numbers.Number))
            and bool(lookups)
            and type(lookups[0]) in (GetSetDescriptorType, MemberDescriptorType)
            and not any(type(value) is MemberDescriptorType and name != "__dict__" for name, value in members)
        )
        return self[cls]


plain_classes = _PlainClasses()
_kept: dict[int, object] = {}


def attributes_of(plain_object: object) -> dict[str, Any]:
    attributes: dict[str, Any] = object.__getattribute__(plain_object, "__dict__")
    return attributes


def _identity(value: object) -> int:
    """The id of a class or code object. The object is kept alive, so that no other gets the same id."""
    _kept[id(value)] = value
    return id(value)


def _as_plain_data(value: Any) -> tuple[Any, ...]:
    """Represents an argument as plain data that holds all that the function can read from it, or raises
    CannotFollow."""
    kind, attributes = _identity(type(value)), getattr(value, "__dict__", None)
    if isinstance(value, enum.Enum):
        return kind, value.name, repr(value.value)
    if isinstance(value, _BY_TEXT):
        return kind, repr(value), attributes
    if isinstance(value, slice):
        return kind, value.start, value.stop, value.step
    if isinstance(value, (tuple, list, set, frozenset)):
        return kind, attributes, *value
    if isinstance(value, UserDict):  # Such as a tokenizer's result, whose other attributes have no signature.
        return kind, value.data, *vars(value)
    if isinstance(value, Mapping):
        return kind, attributes, isinstance(value, defaultdict) and value.default_factory, *value.items()
    if isinstance(value, type) or (isinstance(value, BuiltinFunctionType) and _is_free(value)):
        return kind, _identity(value)
    if dataclasses.is_dataclass(value):
        return kind, attributes, *(getattr(value, field.name) for field in dataclasses.fields(value))
    if isinstance(value, FunctionType):
        cells = tuple(tuple(gc.get_referents(cell)) for cell in value.__closure__ or ())  # A cell may be empty.
        # A recording that reads the globals keeps them alive.
        code, namespace = _identity(value.__code__), id(value.__globals__)
        return code, namespace, value.__name__, value.__defaults__, value.__kwdefaults__, cells, attributes
    if isinstance(value, torch.Tensor):
        raise CannotFollow(f"is given {described(value)}")
    raise CannotFollow(f"is given {described(value)}, which may change unseen")


def is_in_signature(argument: object, attribute: str) -> bool:
    return not isinstance(argument, UserDict) or attribute == "data" or attribute not in vars(argument)


def objects_in(arguments: list[Any]) -> dict[int, object]:
    """The arguments and the objects inside them that the signature covers, by id. Constants are left out."""
    found: dict[int, object] = {}
    waiting = list(arguments)
    while waiting:
        value = waiting.pop()
        if type(value) in CONSTANTS or id(value) in found or isinstance(value, (type, enum.Enum, BuiltinFunctionType)):
            continue
        found[id(value)] = value
        if isinstance(value, torch.Tensor):
            waiting += vars(value).values()
        elif type(value) is dict:
            waiting += [*value, *value.values()]
        elif plain_classes[type(value)]:
            waiting.append(attributes_of(value))
        else:
            waiting += value if type(value) in (tuple, list) else _as_plain_data(value)
    return found


def _is_free(function: BuiltinFunctionType) -> bool:
    """Whether a built-in is a free function or class method, rather than a method bound to an instance."""
    return function.__self__ is None or isinstance(function.__self__, (type, type(torch)))


def _surroundings() -> str:
    """The autocast setting, as text for the signature. Raises under any mode that rules out a replay."""
    modes = internals.dispatch_modes()
    if any(isinstance(mode, Recorder) for mode in modes):
        raise Nested
    stack = internals.function_modes()
    others = [mode for mode in stack if not (isinstance(mode, internals.DefaultDevice) and mode.device.type == "cpu")]
    if modes or others:
        raise NeedsEager(f"is called under {type([*modes, *others][0]).__name__}")
    if internals.is_under_jit_trace() or internals.is_under_torch_func():
        raise NeedsEager("is called under torch.jit.trace or torch.func")
    return str(torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu"))


reader = _capture.CallReader(
    plain_classes,
    _as_plain_data,
    _surroundings,
    [
        internals.is_any_autocast_enabled,
        internals.count_dispatch_modes,
        internals.has_function_mode,
        internals.is_under_torch_func,
        internals.is_under_jit_trace,
    ],
)


class Call(NamedTuple):
    """One call of a jitted function, as it was before it ran."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    counter_names: frozenset[str]  # The integer attributes whose values the key leaves out.
    key: bytes  # The signature, but without which arguments the function can also reach through its state.
    tensors: list[torch.Tensor]
    objects: list[Any]  # All else inside the arguments, except constants and tuples.
    outline: Hashable  # The kinds of its arguments, without their sizes and values.

    @classmethod
    def read(cls, args: tuple[Any, ...], kwargs: dict[str, Any], counter_names: frozenset[str]) -> "Call":
        key, tensors, objects = reader.read(args, kwargs, {}, counter_names)
        ranks = tuple(x.dim() for x in tensors)
        classes = (type(each) for each in objects if type(each) is not dict)  # Dynamo gives some tensors attributes.
        return cls(args, kwargs, counter_names, key, tensors, objects, (len(args), *kwargs, ranks, *classes))

    def hand_over_key(self) -> Hashable:
        """What a refusal applies to. The sizes and values inside a plain object often differ in each call."""
        return self.outline if any(plain_classes[type(each)] for each in self.objects) else self.key
