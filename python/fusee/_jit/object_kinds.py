"""Sorts Python objects by the state that native code can find inside them.

What a class written in Python adds is in attributes, and the bytecode shows each use of those. So only the native type
that a class is built on matters here.
"""

import array
import collections
import contextvars
import enum
import functools
import operator
import re
import sys
import threading
import types
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

import torch

from fusee._torch import internals

_Result = TypeVar("_Result")

_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8  # Bits of `type.__flags__`.

# These never change, and hold no other object.
CONSTANTS = frozenset(
    {type(None), type(...), type(NotImplemented), bool, int, float, complex, str, bytes, range, types.CodeType}
    | {torch.Size, torch.dtype, torch.device, torch.layout, torch.memory_format}
)


class Kind(enum.Enum):
    """What can change inside an object."""

    VALUE = enum.auto()  # It never changes.
    NAMESPACE = enum.auto()  # All its state is in attributes.
    HOLDER = enum.auto()  # It never changes, but what it holds may.
    DICT = enum.auto()
    COLLECTION = enum.auto()  # Another container that can change.
    BUFFER = enum.auto()  # Numbers in memory.
    OPAQUE = enum.auto()  # Its state cannot be watched: an iterator, a file, a lock, an extension's object.


_VALUES: tuple[Any, ...] = (
    *CONSTANTS,
    *(re.Pattern, types.GenericAlias, types.UnionType, torch.finfo, torch.iinfo, torch.qscheme, torch.ScriptFunction),
    *(types.GetSetDescriptorType, types.MemberDescriptorType, types.MethodDescriptorType),
    *(types.WrapperDescriptorType, types.ClassMethodDescriptorType),
    type(collections.namedtuple("Pair", "first").first),  # type: ignore[attr-defined]
)
_NAMESPACES: tuple[Any, ...] = (
    *(object, types.ModuleType, types.FunctionType, types.SimpleNamespace, types.CellType, threading.local),
    *(contextvars.ContextVar, weakref.ref, functools._lru_cache_wrapper, torch.Generator),
    *internals.NAMESPACE_TYPES,
)
_HOLDERS: tuple[Any, ...] = (
    *(tuple, frozenset, slice, types.MappingProxyType, functools.partial, property, staticmethod, classmethod, super),
    *(types.MethodType, types.BuiltinFunctionType, types.MethodWrapperType),
    *(operator.itemgetter, operator.attrgetter, operator.methodcaller),
    *(type(getattr(cls(), view)()) for cls in (dict, collections.OrderedDict) for view in ("keys", "values", "items")),
)
_KINDS: dict[Any, Kind] = {
    **dict.fromkeys(_VALUES, Kind.VALUE),
    **dict.fromkeys(_NAMESPACES, Kind.NAMESPACE),
    **dict.fromkeys(_HOLDERS, Kind.HOLDER),
    **dict.fromkeys((dict, collections.OrderedDict, collections.defaultdict), Kind.DICT),
    **dict.fromkeys((list, set, collections.deque), Kind.COLLECTION),
    **dict.fromkeys((bytearray, memoryview, array.array), Kind.BUFFER),
}


def _cached(function: Callable[[Any], _Result]) -> Callable[[type], _Result]:
    """Memoises a function of a class, without keeping any class alive."""
    answers: weakref.WeakKeyDictionary[type, _Result] = weakref.WeakKeyDictionary()

    @functools.wraps(function)
    def cached(cls: type) -> _Result:
        if (answer := answers.get(cls)) is None:
            answer = answers[cls] = function(cls)
        return answer

    return cached


def is_immutable(cls: type) -> bool:
    """Whether the class's own attributes are fixed."""
    return bool(cls.__flags__ & _IMMUTABLE_TYPE) or not cls.__flags__ & _HEAP_TYPE


def _is_pybind_enum(cls: type) -> bool:
    return type(cls).__name__ == "pybind11_type" and "__entries" in vars(cls)


def _has_native_new(cls: type) -> bool:
    return getattr(vars(cls).get("__new__"), "__self__", None) is cls


@_cached
def native_base(cls: Any) -> Any:
    """The type, written in C, that makes the instances of a class."""
    while not (cls in _KINDS or is_immutable(cls) or _is_pybind_enum(cls) or _has_native_new(cls)):
        cls = cls.__base__
    return cls


def is_hashed_by_identity(value: object) -> bool:
    cls: Any = type(value)
    return cls.__hash__ is object.__hash__


def is_numpy(cls: type, *names: str) -> bool:
    """Whether a class derives from one of NumPy's, which need not be installed."""
    return "numpy" in sys.modules and issubclass(cls, tuple(getattr(sys.modules["numpy"], name) for name in names))


@_cached
def kind_of(cls: type) -> Kind:
    base = native_base(cls)
    if base in _KINDS:
        return _KINDS[base]
    if issubclass(base, type):
        return Kind.NAMESPACE
    if issubclass(base, tuple):  # Such as `sys.version_info`.
        return Kind.HOLDER
    if is_numpy(base, "ndarray"):
        return Kind.BUFFER
    is_numpy_value = is_numpy(base, "number", "bool_", "dtype", "ufunc") or base.__name__ == "_ArrayFunctionDispatcher"
    return Kind.VALUE if _is_pybind_enum(base) or is_numpy_value or base.__module__ == "typing" else Kind.OPAQUE
