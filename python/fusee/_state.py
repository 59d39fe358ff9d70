"""The Python state that a function reaches by itself: modules, attributes, closures and globals."""

import argparse
import dis
import functools
import gc
import itertools
import os
import sys
from collections import deque
from collections.abc import Hashable, Iterable, Iterator
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import nn

from fusee._signature import reader

_LONGEST = 1024  # A longer list or dict is data, and its items are not watched.
_DEEPEST = 3  # Objects other than modules, one inside another.
_PLAIN = frozenset({type(None), bool, int, float, str})
_LIBRARIES = (os.path.dirname(os.__file__) + os.sep, os.path.dirname(__file__) + os.sep, "<frozen")
# A module has a dict for each kind of hook. Only these decide its result.
_MODULE_PARTS = ("_parameters", "_buffers", "_modules", "_forward_pre_hooks", "_forward_hooks")
_OTHER_PARTS = frozenset(vars(nn.Module())) - set(_MODULE_PARTS)
_WHOLE = object()

ABSENT = object()
# The places that the function itself writes, by their container's id and their key. Each keeps its container.
Ignored: TypeAlias = dict[tuple[int, Hashable], object]


class Change(NamedTuple):
    container: object
    key: Hashable
    old: object
    new: object


class Transparent:
    """A wrapper of ours. Only what it wraps is state."""

    __wrapped__: object = None


def _is_library(file: str | None) -> bool:
    return file is None or file.startswith(_LIBRARIES) or "site-packages" in file or "dist-packages" in file


def _is_users_class(kind: type) -> bool:
    module = sys.modules.get(kind.__module__)
    if kind.__module__ == "__main__" or module is None:
        return True
    return not _is_library(getattr(module, "__file__", None))


@functools.lru_cache(maxsize=1024)
def _names_in(code: CodeType) -> tuple[frozenset[str], frozenset[str]]:
    """The globals, and all the names, of this code and that inside it."""
    inner = [_names_in(each) for each in code.co_consts if isinstance(each, CodeType)]
    own = (each.argval for each in dis.get_instructions(code) if each.opname in ("LOAD_GLOBAL", "STORE_GLOBAL"))
    return frozenset(own).union(*(each[0] for each in inner)), frozenset(code.co_names).union(
        *(each[1] for each in inner)
    )


class State:
    """A snapshot, which keeps what it has seen alive. `reader.first_change(state.watch)` tells whether it holds."""

    def __init__(self, root: object, ignored: Ignored) -> None:
        self.tensors: dict[int, torch.Tensor] = {}
        self.objects: dict[int, object] = {}
        self.modules: dict[int, str] = {}  # Their paths.
        self.codes: list[CodeType] = []  # The user's.
        self._ignored = ignored
        self._items: list[tuple[Any, ...]] = []
        self._cell_names: dict[int, str] = {}
        self._names = {"forward", "__call__"}
        self._namespaces: dict[type | ModuleType, set[str]] = {}  # With the names that have been followed.
        self._waiting: deque[tuple[Any, str, int]] = deque([(root, "", 0)])

        self._watch_key(vars(torch.autograd.forward_ad), "_current_level", 0)
        for hooks in (nn.modules.module._global_forward_pre_hooks, nn.modules.module._global_forward_hooks):
            self._waiting.append((hooks, "", 0))
        while self._waiting:
            self._visit(*self._waiting.popleft())
            if not self._waiting:
                self._follow_names()
        self.watch = tuple(self._items)

    def changes(self) -> Iterator[Change]:
        for item in self.watch if reader.first_change(self.watch) >= 0 else ():
            if reader.first_change((item,)) >= 0:
                yield from self._differences(*item)

    def name_of(self, change: Change) -> str:
        if isinstance(change.key, str):
            return change.key
        return self._cell_names.get(id(change.container), f"an item of a {type(change.container).__name__}")

    def _differences(self, subject: Any, *old: Any) -> Iterator[Change]:
        if isinstance(subject, dict):
            before = dict(zip(old[1::2], old[2::2], strict=True))
            for key in dict.fromkeys([*before, *subject]):
                if reader.first_change(((None, subject, key, *([before[key]] if key in before else [])),)) >= 0:
                    yield Change(subject, key, before.get(key, ABSENT), subject.get(key, ABSENT))
        elif subject is None:
            yield Change(old[0], old[1], old[2], old[0].get(old[1], ABSENT))
        elif isinstance(subject, CellType):
            yield Change(subject, _WHOLE, *(old or [ABSENT]), *(_contents(subject) or [ABSENT]))
        else:
            yield Change(subject, _WHOLE, list(old) if isinstance(subject, list) else subject, subject)

    def _visit(self, value: Any, path: str, depth: int) -> None:
        if type(value) in _PLAIN or id(value) in self.objects or id(value) in self.tensors:
            return
        if isinstance(value, torch.Tensor):
            self.tensors[id(value)] = value
            if layout := reader.layout(value):
                self._items.append((value, layout))
            return
        self.objects[id(value)] = value
        if isinstance(value, nn.Module):
            self._visit_module(value, path, depth)
        elif isinstance(value, (dict, list, tuple)):
            if len(value) <= _LONGEST:
                self._visit_container(value, depth)
        elif isinstance(value, FunctionType):
            self._visit_function(value, depth)
        elif isinstance(value, MethodType):
            self._add((value.__self__, value.__func__), depth)
        elif isinstance(value, (property, classmethod, staticmethod)):
            self._add((value.fget if isinstance(value, property) else value.__func__,), depth)
        elif isinstance(value, functools.partial):
            self._add((value.func, value.args, value.keywords), depth)
        elif isinstance(value, Transparent):
            self._add((value.__wrapped__,), depth)
        elif isinstance(value, ModuleType):
            if not _is_library(vars(value).get("__file__")):
                self._namespaces[value] = set()
        elif isinstance(value, type):
            self._add_class(value)
        elif depth < _DEEPEST and _has_own_state(value):
            self._add_class(type(value))
            self._add((vars(value),), depth + 1)

    def _add(self, values: Iterable[Any], depth: int) -> None:
        self._waiting.extend((value, "", depth) for value in values if type(value) not in _PLAIN)

    def _add_class(self, kind: type) -> None:
        if kind not in self._namespaces:
            for base in filter(_is_users_class, kind.__mro__):
                self._namespaces.setdefault(base, set())

    def _visit_module(self, module: nn.Module, path: str, depth: int) -> None:
        self.modules[id(module)] = path
        self._add_class(type(module))
        for name, value in self._watch_dict(vars(module)):
            if name in _MODULE_PARTS and isinstance(value, dict):
                for key, part in self._watch_dict(value):
                    self._waiting.append((part, f"{path}.{key}".lstrip("."), depth))
            elif name not in _OTHER_PARTS:
                self._add((value,), depth)

    def _visit_container(self, container: Any, depth: int) -> None:
        if isinstance(container, dict):
            self._add((value for _, value in self._watch_dict(container)), depth)
        elif (id(container), _WHOLE) not in self._ignored:
            if isinstance(container, list):
                self._items.append((container, *container))
            self._add(container, depth)

    def _watch_dict(self, container: dict[Any, Any]) -> list[tuple[Any, Any]]:
        stamp, entries = reader.stamp(container), list(dict.items(container))
        if self._ignored:
            entries = [(key, ... if (id(container), key) in self._ignored else value) for key, value in entries]
        self._items.append((container, stamp, *itertools.chain.from_iterable(entries)))
        return entries

    def _watch_key(self, container: dict[str, Any], key: str, depth: int) -> None:
        if key in container and (id(container), key) not in self._ignored:
            self._items.append((None, container, key, container[key]))
            self._add((container[key],), depth)

    def _visit_function(self, function: FunctionType, depth: int) -> None:
        code = function.__code__
        self._add((getattr(function, "__wrapped__", None),), depth)
        if _is_library(code.co_filename):
            return
        self.codes.append(code)
        self._add((function.__defaults__, function.__kwdefaults__), depth)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if (id(cell), _WHOLE) not in self._ignored and id(cell) not in self._cell_names:
                self._cell_names[id(cell)] = name
                self._items.append((cell, *_contents(cell)))
                self._add(_contents(cell), depth)
        used, names = _names_in(code)
        self._names |= names
        for name in sorted(used):
            self._watch_key(function.__globals__, name, depth)

    def _follow_names(self) -> None:
        """Of the user's classes and Python modules, only what some code names."""
        for namespace, followed in self._namespaces.items():
            attributes: Any = vars(namespace)
            for name in sorted(self._names.intersection(attributes) - followed):
                followed.add(name)
                if isinstance(namespace, ModuleType):
                    self._watch_key(attributes, name, 0)
                else:
                    self._watch_key(gc.get_referents(attributes)[0], name, 0)  # The dict behind the proxy.


def _contents(cell: CellType) -> list[object]:
    try:
        return [cell.cell_contents]
    except ValueError:
        return []


def _has_own_state(value: object) -> bool:
    """Not a logger, a lock or another object of the standard library, which change by themselves."""
    is_standard = type(value).__module__.partition(".")[0] in sys.stdlib_module_names
    return type(value).__dictoffset__ != 0 and (
        not is_standard or isinstance(value, (SimpleNamespace, argparse.Namespace))
    )
