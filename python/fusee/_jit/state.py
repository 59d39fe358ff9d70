"""The places in Python's state that a recording has touched, each with the value that it had before."""

import gc
import itertools
from collections.abc import Callable, Hashable, Iterator
from inspect import isroutine
from typing import Any, NamedTuple

import torch

from fusee._capture import Check, Watch
from fusee._jit.object_kinds import CONSTANTS, Kind, kind_of
from fusee._jit.signature import reader
from fusee._torch import internals

ABSENT = object()  # The value of a missing key, and of a read that raises.
WHOLE = object()  # The key of a change that is not to one entry or attribute.
_SLOW = (Check.call, Check.layout)


class Change(NamedTuple):
    """A watched place that no longer has its recorded value."""

    subject: Any  # The dict, container, tensor or other object that has changed, or a function that asks for state.
    key: Hashable
    old: Any
    new: Any


class _Entries(NamedTuple):
    mapping: dict[Any, Any]
    values: dict[Hashable, object]  # The watched entries. The key WHOLE holds the dict's size.

    def as_check(self) -> tuple[Any, ...]:
        entries = (entry for entry in self.values.items() if entry[0] is not WHOLE)
        return Check.entries, self.mapping, self.values.get(WHOLE), *itertools.chain.from_iterable(entries)


def _attempt(function: Callable[..., object], *arguments: object) -> object:
    try:
        return function(*arguments)
    except Exception:
        return ABSENT


class State:
    """A set of watched places, each with the value that it had when first watched. It keeps all those objects alive."""

    def __init__(self) -> None:
        self.objects: dict[int, object] = {}  # The objects that are known to be older than the call, by id.
        self.tensors: dict[int, torch.Tensor] = {}  # The tensors among them.
        self._entries: dict[int, _Entries] = {}  # By the id of the dict.
        self._checks: dict[Hashable, tuple[Any, ...]] = {}  # All other checks, as `Watch` takes them.
        self._sealed: tuple[tuple[Any, ...], ...] = ()
        self.watch = Watch(reader, (), ABSENT)

    def add(self, *values: Any) -> None:
        """Notes that these objects are older than the call."""
        waiting = list(values)
        while waiting:
            value = waiting.pop()
            cls = type(value)
            if cls in CONSTANTS or id(value) in self.objects:
                continue
            self.objects[id(value)] = value
            if kind_of(cls) is Kind.HOLDER:
                waiting += gc.get_referents(value)
            elif issubclass(cls, torch.Tensor):
                self.tensors[id(value)] = value
                if layout := reader.layout(value):
                    self._checks[id(value)] = Check.layout, value, layout

    def wrappers(self) -> list[torch.Tensor]:
        """The tensors that are wrapper subclasses. A recording uses only the tensors inside them."""
        return [x for x in self.tensors.values() if type(x) is not torch.Tensor and internals.is_wrapper(x)]

    def watch_entry(self, mapping: dict[Any, Any], key: Hashable) -> Any:
        """Returns the entry's present value, or ABSENT."""
        value = dict.get(mapping, key, ABSENT)
        values = self._values_of(mapping)
        if key not in values and (id(mapping), WHOLE) not in self._checks:
            values[key] = value
            self.add(value)
        return value

    def watch_size(self, mapping: dict[Any, Any]) -> None:
        self._values_of(mapping).setdefault(WHOLE, dict.__len__(mapping))

    def watch_dict(self, mapping: dict[Any, Any]) -> None:
        if (id(mapping), WHOLE) not in self._checks:
            entries = tuple(itertools.chain.from_iterable(dict.items(mapping)))
            self._checks[id(mapping), WHOLE] = Check.whole_dict, mapping, *entries
            self.add(*entries)

    def watch_descriptor(self, subject: object, descriptor: Any) -> Any:
        """Watches what a native descriptor, such as a slot, gives for `subject`. Returns the present value, or
        ABSENT."""
        value = _attempt(descriptor.__get__, subject)
        if (id(subject), id(descriptor)) not in self._checks:
            self._checks[id(subject), id(descriptor)] = Check.descriptor, subject, descriptor, value
            self.add(value)
        return value

    def watch_call(self, function: Callable[..., object], *arguments: object) -> None:
        """Watches the result of a call. The function must have no effect, since it is called again before each
        replay."""
        key = Check.call, id(function), *(repr(each) if type(each) in CONSTANTS else id(each) for each in arguments)
        if key not in self._checks:
            value = _attempt(function, *arguments)
            self._checks[key] = Check.call, function, arguments, value
            self.add(value)

    def sealed(self) -> "State":
        """Builds the native `watch` and returns self. Afterwards `watch.holds()` tells whether every place still has
        its value."""
        dicts = [entries.as_check() for entries in self._entries.values() if entries.values]
        # The slower checks come last, so that the loads of the quick ones overlap.
        self._sealed = (*dicts, *sorted(self._checks.values(), key=lambda check: check[0] in _SLOW))
        self.watch = Watch(reader, self._sealed, ABSENT)
        return self

    def joined_with(self, other: "State") -> "State":
        """The sealed union of two states that both hold now. It is this one if the other adds nothing."""
        adds_entries = any(
            place not in self._entries or not values.keys() <= self._entries[place].values.keys()
            for place, (_, values) in other._entries.items()
        )
        if not adds_entries and other._checks.keys() <= self._checks.keys():
            return self
        union = State()
        for part in (self, other):
            union.objects |= part.objects
            union._checks |= part._checks
            for mapping, values in part._entries.values():
                union._values_of(mapping).update(values)
        return union.sealed()

    def changes(self) -> Iterator[Change]:
        for place in self.watch.failures():
            check, subject, *rest = self._sealed[place]
            if check is Check.descriptor:
                yield Change(subject, rest[0].__name__, rest[1], _attempt(rest[0].__get__, subject))
            elif check is Check.call:
                yield Change(next((x for x in rest[0] if type(x) not in CONSTANTS), subject), WHOLE, rest[1], ABSENT)
            elif check is Check.layout:
                yield Change(subject, WHOLE, subject, subject)
            else:
                yield from _changed_entries(subject, rest[1:] if check is Check.entries else rest)

    def name_of(self, change: Change) -> str:
        """The name of the changed place in the user's code, if the state shows one, or else a description."""
        if isinstance(change.key, str):
            return change.key
        places = [(key, value) for _, values in self._entries.values() for key, value in values.items()]
        unnamed = change.subject.__name__ if isroutine(change.subject) else f"a {type(change.subject).__name__}"
        return next((key for key, value in places if value is change.subject and isinstance(key, str)), unnamed)

    def _values_of(self, mapping: dict[Any, Any]) -> dict[Hashable, object]:
        if id(mapping) not in self._entries:
            self._entries[id(mapping)] = _Entries(mapping, {})
        return self._entries[id(mapping)].values


def _changed_entries(mapping: dict[Any, Any], keys_and_values: list[Any]) -> list[Change]:
    changes = [
        Change(mapping, key, old, dict.get(mapping, key, ABSENT))
        for key, old in zip(keys_and_values[::2], keys_and_values[1::2], strict=True)
        if not Watch(reader, ((Check.entries, mapping, None, key, old),), ABSENT).holds()
    ]
    return changes or [Change(mapping, WHOLE, None, None)]
