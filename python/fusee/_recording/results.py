"""Builds a function's result again, around new tensors."""

import copy
import copyreg
import enum
import operator
from collections.abc import Callable, Container, Sequence
from types import FunctionType, SimpleNamespace
from typing import Any, TypeAlias

import torch

from fusee._recording.refusal import CannotFollow, NeedsEager

Builder: TypeAlias = Callable[[Sequence[Any]], Any]

_FUNCTION_STATE = ("__closure__", "__defaults__", "__kwdefaults__", "__dict__")
_BLANK_MAKERS = (vars(copyreg)["__newobj__"], SimpleNamespace)  # How `copy` makes an object that has no attributes yet.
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
    parts, (builder,) = _builders_of([result], shared, given)
    return parts.tensors, (lambda tensors: builder([*tensors, {}])) if parts.repeated else builder


def take_apart_with_edits(
    result: object, edits: object, shared: Container[int], given: Sequence[object]
) -> tuple[list[torch.Tensor], Builder, Builder]:
    """As `take_apart`, with one builder for the edits to the given objects, and one for the result. The caller applies
    the edits in between, since building the result may run code that looks into those objects. Both builders take the
    same list, which ends with an empty dict."""
    parts, (build_edits, build_result) = _builders_of([edits, result], shared, given)
    if parts.inspects_given[0]:
        raise NeedsEager("stores an object in its arguments that cannot be copied while those are being changed")
    return parts.tensors, build_edits, build_result


def _builders_of(
    roots: Sequence[object], shared: Container[int], given: Sequence[object]
) -> tuple["_Parts", list[Builder]]:
    try:
        parts = _Parts(shared, given, ())
        builders = [parts.builder_of_root(root) for root in roots]
        if parts.repeated:
            parts = _Parts(shared, given, parts.repeated)
            builders = [parts.builder_of_root(root) for root in roots]
    except RecursionError:
        raise CannotFollow("returns an object that contains itself") from None
    parts.require_own_namespaces()
    return parts, builders


class _Parts:
    def __init__(self, shared: Container[int], given: Sequence[object], built_once: Container[int]) -> None:
        """The objects in `built_once` are built once for each call, and cached in a dict that is passed after the
        tensors."""
        self.tensors: list[torch.Tensor] = []
        self.repeated: set[int] = set()  # The mutable objects that the result holds in several places.
        # For each root: whether building it may run code, such as a constructor or a hash, that reads a given object.
        self.inspects_given: list[bool] = []
        self._given_uses = 0  # How often a given object other than a tensor has been met so far.
        self._owners: dict[int, object] = {}  # The objects that are built anew, by the id of their `__dict__`.
        self._places = {id(value): place for place, value in enumerate(given)}  # In the builder's list.
        self._seen: dict[int, object] = {}
        self._first_tensor = len(given)
        self._shared, self._built_once = shared, built_once

    def builder_of_root(self, root: object) -> Builder:
        self.inspects_given.append(False)
        return self.builder_of(root)

    def require_own_namespaces(self) -> None:
        """A copy gets a `__dict__` of its own, so nothing else may hold that of the original."""
        for namespace, owner in self._owners.items():
            if any(namespace in others for others in (self._places, self._shared, self._seen)):
                raise _shares_its_namespace(owner)

    def builder_of(self, value: Any) -> Builder:
        if id(value) in self._places:
            self._given_uses += not isinstance(value, (torch.Tensor, *_ATOMS))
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
        if kind is dict:
            pairs = [(self._for_a_key(key), self.builder_of(item)) for key, item in value.items()]
            return lambda tensors: {key(tensors): item(tensors) for key, item in pairs}
        items = [self.builder_of(item) for item in value]
        return lambda tensors: kind([item(tensors) for item in items])

    def _for_a_key(self, key: object) -> Builder:
        return self.builder_of(key) if type(key).__hash__ is object.__hash__ else self._for_inspection(key)

    def _for_inspection(self, value: object) -> Builder:
        """For a value that is handed to code which may look into it."""
        uses = self._given_uses
        builder = self.builder_of(value)
        self.inspects_given[-1] |= self._given_uses > uses
        return builder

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
        if type(namespace := getattr(value, "__dict__", None)) is dict:
            if self._owners.setdefault(id(namespace), value) is not value:
                raise _shares_its_namespace(value)
            rest = [dict(namespace) if part is namespace else part for part in rest]
        only_stores = make in _BLANK_MAKERS and len(rest[0]) <= 1 and not any(rest[2:])
        only_stores = only_stores and not hasattr(type(value), "__setstate__")
        arguments = self.builder_of(rest) if only_stores else self._for_inspection(rest)
        reconstruct = vars(copy)["_reconstruct"]
        return lambda tensors: reconstruct(None, None, make, *arguments(tensors))


def _shares_its_namespace(value: object) -> NeedsEager:
    return NeedsEager(f"makes a {type(value).__name__} whose __dict__ is also held elsewhere")


def _constant(value: object) -> Builder:
    return lambda _: value


def _once(builder: Builder, key: int) -> Builder:
    def build(tensors: Sequence[Any]) -> Any:
        built = tensors[-1]
        if key not in built:
            built[key] = builder(tensors)
        return built[key]

    return build
