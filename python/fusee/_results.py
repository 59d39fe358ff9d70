"""Builds a function's result again, around new tensors."""

import copy
import enum
import operator
from collections.abc import Callable, Container, Sequence
from types import BuiltinFunctionType, FunctionType
from typing import Any, TypeAlias

import torch

from fusee._refusal import CannotFollow

Builder: TypeAlias = Callable[[Sequence[torch.Tensor]], Any]

_IMMUTABLE = (type(None), type(...), int, float, complex, str, bytes, range, type, enum.Enum)
_ATOMS = (*_IMMUTABLE, FunctionType, BuiltinFunctionType, torch.dtype, torch.device, torch.layout, torch.memory_format)


def take_apart(
    result: object, shared: Container[int], arguments: Container[int] = ()
) -> tuple[list[torch.Tensor], Builder]:
    """Its distinct tensors, and its builder. `shared` has the ids of the objects that are the same in each call, and
    `arguments` of those that the caller has given."""
    parts = _Parts(shared, arguments)
    try:
        builder = parts.builder_of(result)
    except RecursionError:
        raise CannotFollow("returns an object that contains itself") from None
    return parts.tensors, builder


class _Parts:
    def __init__(self, shared: Container[int], arguments: Container[int]) -> None:
        self.tensors: list[torch.Tensor] = []
        self._places: dict[int, int] = {}
        self._shared, self._arguments = shared, arguments

    def builder_of(self, value: Any) -> Builder:
        if isinstance(value, torch.Tensor):
            return self._for_a_tensor(value)
        if id(value) in self._arguments and not isinstance(value, (tuple, slice, *_IMMUTABLE)):
            raise CannotFollow(f"returns a {type(value).__name__} that it is given")
        if isinstance(value, FunctionType) and value.__closure__ and id(value) not in self._shared:
            raise CannotFollow("returns a closure")
        if isinstance(value, _ATOMS) or id(value) in self._shared:
            return _constant(value)
        kind = type(value)
        if kind in (tuple, list, dict):
            items = [self.builder_of(item) for item in (value.items() if kind is dict else value)]
            return lambda tensors: kind([item(tensors) for item in items])
        return self._as_for_a_copy(value)

    def _for_a_tensor(self, tensor: torch.Tensor) -> Builder:
        if id(tensor) in self._places:
            return operator.itemgetter(self._places[id(tensor)])
        place = self._places[id(tensor)] = len(self.tensors)
        self.tensors.append(tensor)
        if id(tensor) in self._shared or id(tensor) in self._arguments or not vars(tensor):
            return operator.itemgetter(place)
        attributes = self.builder_of(vars(tensor))

        def with_attributes(tensors: Sequence[torch.Tensor]) -> torch.Tensor:
            vars(tensors[place]).update(attributes(tensors))
            return tensors[place]

        return with_attributes

    def _as_for_a_copy(self, value: Any) -> Builder:
        try:
            recipe = value.__reduce_ex__(4)
        except Exception:
            raise CannotFollow(f"returns a {type(value).__name__}, which cannot be copied") from None
        if isinstance(recipe, str):
            return _constant(value)
        make, *rest = recipe
        rest[2:] = [None if items is None else list(items) for items in rest[2:4]]
        arguments = self.builder_of(rest)
        reconstruct = vars(copy)["_reconstruct"]
        return lambda tensors: reconstruct(None, None, make, *arguments(tensors))


def _constant(value: object) -> Builder:
    return lambda _: value
