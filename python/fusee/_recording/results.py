"""Builds a function's result again, around new tensors."""

import copy
import enum
import operator
from collections.abc import Callable, Container, Sequence
from types import FunctionType
from typing import Any, TypeAlias

import torch

from fusee._recording.refusal import CannotFollow

Builder: TypeAlias = Callable[[Sequence[Any]], Any]

_FUNCTION_STATE = ("__closure__", "__defaults__", "__kwdefaults__", "__dict__")
_ATOMS = (
    *(type(None), type(...), int, float, complex, str, bytes, range, type, enum.Enum, FunctionType),
    *(torch.dtype, torch.device, torch.layout, torch.memory_format),
)


def take_apart(
    result: object, shared: Container[int], given: Sequence[object] = ()
) -> tuple[list[torch.Tensor], Builder]:
    """Returns the distinct tensors in a result, and a function that builds the same result around new tensors. `shared`
    has the ids of the objects that are the same in each call.

    `given` has the objects that the caller passed, which are not taken apart. The builder takes one list: their
    counterparts in another call, and then the new tensors.
    """
    try:
        parts = _Parts(shared, given, ())
        builder = parts.builder_of(result)
        if not parts.repeated:
            return parts.tensors, builder
        parts = _Parts(shared, given, parts.repeated)
        builder = parts.builder_of(result)
    except RecursionError:
        raise CannotFollow("returns an object that contains itself") from None
    return parts.tensors, lambda tensors: builder([*tensors, {}])


class _Parts:
    def __init__(self, shared: Container[int], given: Sequence[object], built_once: Container[int]) -> None:
        """The objects in `built_once` are built once for each call, and cached in a dict that is passed after the
        tensors."""
        self.tensors: list[torch.Tensor] = []
        self.repeated: set[int] = set()  # The mutable objects that the result holds in several places.
        self._places = {id(value): place for place, value in enumerate(given)}  # In the builder's list.
        self._seen: dict[int, object] = {}
        self._first_tensor = len(given)
        self._shared, self._built_once = shared, built_once

    def builder_of(self, value: Any) -> Builder:
        if id(value) in self._places:
            return operator.itemgetter(self._places[id(value)])
        if isinstance(value, torch.Tensor):
            return self._for_a_tensor(value)
        if id(value) in self._shared:
            return _constant(value)
        if isinstance(value, FunctionType) and any(getattr(value, part) for part in _FUNCTION_STATE):
            raise CannotFollow("returns a function that holds values")
        if isinstance(value, _ATOMS):
            return _constant(value)
        if id(value) in self._seen and type(value) is not tuple:
            self.repeated.add(id(value))
        self._seen[id(value)] = value
        builder = self._for_a_container(value) if type(value) in (tuple, list, dict) else self._as_for_a_copy(value)
        return _once(builder, id(value)) if id(value) in self._built_once else builder

    def _for_a_container(self, value: Any) -> Builder:
        kind = type(value)
        items = [self.builder_of(item) for item in (value.items() if kind is dict else value)]
        return lambda tensors: kind([item(tensors) for item in items])

    def _for_a_tensor(self, tensor: torch.Tensor) -> Builder:
        place = self._places[id(tensor)] = self._first_tensor + len(self.tensors)
        self.tensors.append(tensor)
        if id(tensor) in self._shared or not vars(tensor):
            return operator.itemgetter(place)
        attributes = self.builder_of(vars(tensor))

        def with_attributes(tensors: Sequence[torch.Tensor]) -> torch.Tensor:
            vars(tensors[place]).update(attributes(tensors))
            return tensors[place]

        return with_attributes

    def _as_for_a_copy(self, value: Any) -> Builder:
        if hasattr(type(value), "__del__"):
            raise CannotFollow(f"returns a {type(value).__name__}, which has a finaliser")
        try:
            recipe = value.__reduce_ex__(4)
            lost = getattr(value, "__dict__", {}).keys() - getattr(copy.copy(value), "__dict__", {}).keys()
        except Exception:
            raise CannotFollow(f"returns a {type(value).__name__}, which cannot be copied") from None
        if lost:
            raise CannotFollow(f"returns a {type(value).__name__}, whose copy would lack {min(lost)}")
        if isinstance(recipe, str):
            return _constant(value)
        make, *rest = recipe
        rest[2:] = [None if items is None else list(items) for items in rest[2:4]]
        arguments = self.builder_of(rest)
        reconstruct = vars(copy)["_reconstruct"]
        return lambda tensors: reconstruct(None, None, make, *arguments(tensors))


def _constant(value: object) -> Builder:
    return lambda _: value


def _once(builder: Builder, key: int) -> Builder:
    def build(tensors: Sequence[Any]) -> Any:
        built = tensors[-1]
        if key not in built:
            built[key] = builder(tensors)
        return built[key]

    return build
