"""Checks each native call that a running function makes. Calls of Python code need no check, since the tracer follows
their bytecode."""

import functools
import operator
import re
import weakref
from collections.abc import Sequence
from types import FunctionType, GenericAlias, MemberDescriptorType, MethodType
from typing import Any

import torch

from fusee import _capture
from fusee._jit.accesses import Accesses
from fusee._jit.known_functions import NATIVE_FUNCTIONS, Native, Use, getter_for, identify, use_by, use_by_constructor
from fusee._jit.lru_cache import remembered_answer
from fusee._jit.object_kinds import CONSTANTS, Kind, is_numpy, kind_of, native_base
from fusee._jit.special_calls import handler_for, reads_only_contents
from fusee._jit.state import ABSENT
from fusee._recording.refusal import NeedsEager
from fusee._torch import internals

_UNSEEN_IN_SCRIPT = re.compile(r"prim::(tolist|Print|PythonOp|id)\b|aten::(manual_seed|warn|save)\b")


class Calls:
    """Watches what each call reads. The methods raise NeedsEager for a call whose effects a replay could lose."""

    def __init__(self, accesses: Accesses) -> None:
        self.accesses = accesses
        self._state = accesses.state
        self._tensor_attributes: set[str] = set()  # The attribute names already checked on tensors that are not old.

    def follow(self, names: tuple[str, ...], callee: Any, *arguments: Any) -> None:
        """Checks one call. The last `len(names)` arguments are keyword arguments, with those names."""
        cls = type(callee)
        if cls is FunctionType or callee is _capture.is_tracing_instructions:
            return
        if cls is MethodType:
            self.follow(names, callee.__func__, callee.__self__, *arguments)
        elif cls in NATIVE_FUNCTIONS:
            native, bound = identify(callee)
            self._follow_native(native, callee, (*bound, *arguments))
        else:
            self.accesses.watch_type_of(callee)
            method = self.accesses.class_attribute(cls, "__call__")
            if type(method) in NATIVE_FUNCTIONS or cls is torch.ScriptFunction:
                self._follow_object(names, callee, arguments)
            elif type(method) is MemberDescriptorType:
                self.accesses.watch_native_attribute(callee, method)
                self.follow(names, method.__get__(callee), *arguments)
            elif method is not ABSENT:
                self.follow(names, method, callee, *arguments)

    def load_attribute(self, subject: Any, name: str) -> None:
        is_tensor_of_call = type(subject) is torch.Tensor and id(subject) not in self._state.objects
        if is_tensor_of_call and name in self._tensor_attributes:
            return
        self.follow_accessors(self.accesses.watch_attribute(subject, name), subject)
        self._follow_hook("__getattr__", subject, name)
        if is_tensor_of_call:
            self._tensor_attributes.add(name)

    def store_attribute(self, subject: Any, name: str) -> None:
        if self.accesses.is_old(subject):
            own = None if isinstance(subject, type) else self.accesses.namespace_of(subject)
            for place in (subject, own):
                self.accesses.note_write(place, name)
        self.follow_accessors(self.accesses.watch_attribute(subject, name), subject)

    def follow_accessors(self, found: Any, subject: Any) -> None:
        """Checks the accessors of a property, which may be native functions."""
        if isinstance(found, property):
            for accessor in (found.fget, found.fset, found.fdel):
                if accessor is not None:
                    self.follow((), accessor, subject)

    def _follow_hook(self, hook: str, subject: Any, *arguments: Any) -> None:
        """Checks a hook such as `__getattr__`, which may be a native function such as `dict.get`."""
        method = self.accesses.class_attribute(type(subject), hook)
        if type(method) in NATIVE_FUNCTIONS and method.__name__ != hook:
            self.follow((), method, subject, *arguments)

    def assign_attribute(self, subject: Any, name: str, *value: Any) -> None:
        """Checks an assignment to an attribute, or its deletion if there is no value."""
        self.store_attribute(subject, name)
        self._follow_hook("__setattr__" if value else "__delattr__", subject, name, *value)

    def set_item(self, container: Any, key: Any, *value: Any) -> None:
        if self.accesses.is_old(container):
            # Even a write that is later undone: a tensor may share this memory.
            if kind_of(type(container)) is Kind.BUFFER:
                raise NeedsEager(f"writes to a {type(container).__name__}")
            self.accesses.note_write(container)
        self.accesses.watch_item(container, key)
        if not isinstance(container, dict):
            self.accesses.watch_contents(*value)

    def _follow_object(self, names: tuple[str, ...], callee: Any, arguments: Sequence[Any]) -> None:
        """Checks a call of an object that is not a function, but whose `__call__` is native."""
        base = native_base(type(callee))
        if issubclass(base, type):
            self._construct(callee, arguments)
        elif base is functools.partial:
            self.accesses.watch_items(callee.keywords)
            count = len(arguments) - len(names)
            keywords = callee.keywords | dict(zip(names, arguments[count:], strict=True))
            self.follow(tuple(keywords), callee.func, *callee.args, *arguments[:count], *keywords.values())
        elif base is functools._lru_cache_wrapper:
            self._follow_memoised(names, callee, arguments)
        elif base is operator.attrgetter:
            self._follow_paths(callee.__reduce__()[1], *arguments)
        elif base in (FunctionType, MethodType, *NATIVE_FUNCTIONS):
            self.follow(names, callee, *arguments)
        elif base is staticmethod:
            self.follow(names, callee.__func__, *arguments)
        elif base.__name__ == "_ArrayFunctionDispatcher":
            self.accesses.watch_contents(*arguments)
            self.follow(names, callee._implementation, *arguments)
        elif base is torch.ScriptFunction and (unseen := _UNSEEN_IN_SCRIPT.search(str(callee.inlined_graph))):
            raise NeedsEager(f"calls the TorchScript function {callee.name}, which uses {unseen[0]}")
        elif base is weakref.ref:
            self._follow_weak(callee)
        elif base in (operator.itemgetter, torch.ScriptFunction) or is_numpy(base, "ufunc"):
            self.accesses.misleads_dynamo |= is_numpy(base, "ufunc")
            self.accesses.watch_contents(callee, *arguments)
        else:
            self._apply(None, getattr(callee, "__qualname__", base.__name__), arguments)

    def _follow_weak(self, reference: weakref.ref[Any]) -> None:
        """Refuses a weak reference whose target no watched place holds, since watching the target would keep it
        alive."""
        target = weakref.ref.__call__(reference)
        if self.accesses.is_old(reference) and target is not None and not self.accesses.is_old(target):
            raise NeedsEager(f"reaches a {type(target).__name__} only through a weak reference")

    def _construct(self, cls: type, arguments: Sequence[Any]) -> None:
        self.accesses.watch_class(cls)
        if cls is type and len(arguments) == 1:
            self.accesses.watch_type_of(arguments[0])
        else:
            if issubclass(cls, weakref.ref) and arguments:  # A weak dict finds its keys by such a reference.
                self.follow((), id, arguments[0])
            self._apply(use_by_constructor(cls), cls.__name__, arguments)

    def _follow_memoised(self, names: tuple[str, ...], callee: Any, arguments: Sequence[Any]) -> None:
        """Checks a call through an `lru_cache`. A miss changes the cache, and so is an effect. After a hit, a replay
        requires that the cache still holds the same answer."""
        if callee.cache_parameters()["maxsize"] == 0 or any(map(self._is_new_tensor, arguments)):
            self.follow(names, callee.__wrapped__, *arguments)  # No earlier call can have left an answer.
        elif all(map(self._outlives_the_call, arguments)):
            self._state.watch_call(remembered_answer, callee, names, *arguments)
            self.accesses.note_write(callee)
            self.accesses.misleads_dynamo |= type(remembered_answer(callee, names, *arguments)) not in CONSTANTS
        else:
            raise NeedsEager(f"asks the cache of {callee.__name__} about an object that is new in each call")

    def _is_new_tensor(self, value: Any) -> bool:
        is_given = id(value) in self.accesses.arguments
        return type(value) is torch.Tensor and not is_given and not self.accesses.is_old(value)

    def _outlives_the_call(self, value: Any) -> bool:
        """Whether a later call can see the same value: it is a constant or an old object, or is built from those."""
        if type(value) is tuple:
            return all(map(self._outlives_the_call, value))
        if type(value) is GenericAlias:  # Each `list[int]` is a new object, but equal to the last.
            return self._outlives_the_call((value.__origin__, value.__args__))
        if type(value) is MethodType:
            return self._outlives_the_call(value.__self__)
        return type(value) in CONSTANTS or self.accesses.is_old(value)

    def _follow_paths(self, paths: Sequence[str], subject: Any) -> None:
        for path in paths:
            value, (*steps, last) = subject, path.split(".")
            for step in steps:
                self.load_attribute(value, step)
                if step not in getattr(value, "__dict__", ()):
                    raise NeedsEager(f"reads {path} through an attrgetter")
                value = vars(value)[step]
            self.load_attribute(value, last)

    def _follow_native(self, native: Native, function: Any, arguments: Sequence[Any]) -> None:
        """`arguments` starts with the one that is bound to the function."""
        self.accesses.misleads_dynamo |= native.is_numpy() or native.name in ("numpy", "from_numpy")
        if native.is_numpy() and any(type(each) is str and each in ("now", "today") for each in arguments):
            raise NeedsEager("asks NumPy for the time")
        if handler := handler_for(native):
            handler(self, *arguments)
        elif native.name == "__call__":
            self._follow_object((), arguments[0], arguments[1:])
        elif native.name == "__new__" and not isinstance(native.owner, str):
            self._construct(arguments[1], arguments[2:])
        elif (use := use_by(native)) is Use.QUERY:
            self._watch_query(native, function, arguments)
        elif use is None and (getter := getter_for(native)):
            self._state.watch_call(getter, *arguments[:-1])
        else:
            is_class_method = bool(arguments) and arguments[0] is native.owner
            self._apply(use, native, arguments[is_class_method:])

    def _watch_query(self, native: Native, function: Any, arguments: Sequence[Any]) -> None:
        if not all(map(self._outlives_the_call, arguments)):
            raise NeedsEager(f"calls {native} on an object that is new in each call")
        is_method = native.owner is internals.TensorBase
        self._state.watch_call(getattr(native.owner, native.name) if is_method else function, *arguments)

    def _apply(self, use: Use | None, name: str | Native, arguments: Sequence[Any]) -> None:
        if use is None:
            described = "a method of an extension" if str(name).startswith("pybind11_") else name
            raise NeedsEager(f"calls {described}, which is not known to be pure")
        if use is Use.NOTHING:
            for argument in arguments:
                self.accesses.watch_type_of(argument)
        elif use is Use.OWN_ITEMS:
            self.accesses.watch_items(arguments[0])
            self.accesses.watch_contents(*arguments[1:])
        elif use is Use.TEXT:
            self.accesses.watch_text(*arguments)
        else:
            self.accesses.watch_contents(*arguments)
        if use is Use.CALLS:
            for argument in filter(callable, arguments):
                self._follow_callback(argument, name)

    def _follow_callback(self, callee: Any, receiver: str | Native) -> None:
        """Checks a callable that is passed to native code. Its future arguments are unknown, but their contents are
        watched."""
        cls = type(callee)
        if cls is MethodType:
            return self._follow_callback(callee.__func__, receiver)
        if cls is functools.partial:
            return self._apply(
                Use.CALLS, receiver, (callee.func, *callee.args, *callee.keywords.values(), callee.keywords)
            )
        use = None
        if cls in NATIVE_FUNCTIONS:
            native, bound = identify(callee)
            self.accesses.watch_contents(*bound)
            use = use_by(native)
            is_pure = use in (Use.NOTHING, Use.CONTENTS, Use.TEXT, Use.OWN_ITEMS)
            is_known = callee in (len, max, min) or (is_pure and reads_only_contents(native))
        elif issubclass(cls, type):
            self.accesses.watch_class(callee)
            use = use_by_constructor(callee)
            is_known = callee is type or use in (Use.NOTHING, Use.CONTENTS, Use.TEXT)
        else:
            is_in_python = type(self.accesses.class_attribute(cls, "__call__")) is FunctionType
            is_known = is_in_python or cls in (FunctionType, operator.itemgetter) or kind_of(cls) is Kind.VALUE
        if not is_known:
            raise NeedsEager(f"passes {getattr(callee, '__name__', cls.__name__)} to {receiver}")
        if use is Use.TEXT:  # It may be given any of the call's arguments.
            self.accesses.refuse_addresses(*self.accesses.arguments.values())
        return None
