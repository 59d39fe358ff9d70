"""Judges each call that a running function makes. Python code needs no judging, since its own bytecode is followed."""

import abc
import contextvars
import functools
import operator
import re
import warnings
import weakref
from collections.abc import Callable, Sequence
from types import FunctionType, MemberDescriptorType, MethodType
from typing import Any, ClassVar

import torch

from fusee import _native
from fusee._accesses import Accesses
from fusee._known_functions import NATIVE_FUNCTIONS, Native, Use, getter_for, identify, use_by, use_by_constructor
from fusee._lru_cache import remembered_answer
from fusee._object_kinds import CONSTANTS, Kind, is_hashed_by_identity, is_numpy, kind_of, native_base
from fusee._refusal import NeedsEager
from fusee._state import ABSENT

_UNSEEN_IN_SCRIPT = re.compile(r"prim::(tolist|Print|PythonOp|id)\b|aten::(manual_seed|warn|save)\b")
_FIELD_WITH_ATTRIBUTE = re.compile(r"\{[^{}:!]*\.")  # As in "{0.name}".


def _each(names: str, handler: Callable[..., None]) -> dict[str, Callable[..., None]]:
    return dict.fromkeys(names.split(), handler)


class Calls:
    """Its methods raise NeedsEager for a call that may do what no replay would."""

    def __init__(self, accesses: Accesses) -> None:
        self._accesses = accesses
        self._state = accesses.state
        self._tensor_attributes: set[str] = set()  # Those that have been read on tensors which are not old.

    def follow(self, names: tuple[str, ...], callee: Any, *arguments: Any) -> None:
        """The last of the arguments are those of the keywords that `names` has."""
        cls = type(callee)
        if cls is FunctionType or callee is _native.is_tracing_instructions:
            return
        if cls is MethodType:
            self.follow(names, callee.__func__, callee.__self__, *arguments)
        elif cls in NATIVE_FUNCTIONS:
            native, bound = identify(callee)
            self._follow_native(native, callee, (*bound, *arguments))
        else:
            self._accesses.watch_type_of(callee)
            method = self._accesses.class_attribute(cls, "__call__")
            if type(method) in NATIVE_FUNCTIONS or cls is torch.ScriptFunction:
                self._follow_object(names, callee, arguments)
            elif type(method) is MemberDescriptorType:
                self._accesses.watch_native_attribute(callee, method)
                self.follow(names, method.__get__(callee), *arguments)
            elif method is not ABSENT:
                self.follow(names, method, callee, *arguments)

    def load_attribute(self, subject: Any, name: str) -> None:
        is_tensor_of_call = type(subject) is torch.Tensor and id(subject) not in self._state.objects
        if is_tensor_of_call and name in self._tensor_attributes:
            return
        self.follow_accessors(self._accesses.watch_attribute(subject, name), subject)
        self._follow_hook("__getattr__", subject, name)
        if is_tensor_of_call:
            self._tensor_attributes.add(name)

    def store_attribute(self, subject: Any, name: str) -> None:
        if self._accesses.is_old(subject):
            own = None if isinstance(subject, type) else self._accesses.namespace_of(subject)
            for place in (subject, own):
                self._accesses.note_write(place, name)
        self.follow_accessors(self._accesses.watch_attribute(subject, name), subject)

    def follow_accessors(self, found: Any, subject: Any) -> None:
        """A property need not be written in Python."""
        if isinstance(found, property):
            for accessor in (found.fget, found.fset, found.fdel):
                if accessor is not None:
                    self.follow((), accessor, subject)

    def _follow_hook(self, hook: str, subject: Any, *arguments: Any) -> None:
        """Nor need a method such as `__getattr__`: it may be `dict.get`."""
        method = self._accesses.class_attribute(type(subject), hook)
        if type(method) in NATIVE_FUNCTIONS and method.__name__ != hook:
            self.follow((), method, subject, *arguments)

    def assign_attribute(self, subject: Any, name: str, *value: Any) -> None:
        """Without a value, it is deleted."""
        self.store_attribute(subject, name)
        self._follow_hook("__setattr__" if value else "__delattr__", subject, name, *value)

    def _follow_object(self, names: tuple[str, ...], callee: Any, arguments: Sequence[Any]) -> None:
        """One whose `__call__` is native, though it is no function."""
        base = native_base(type(callee))
        if issubclass(base, type):
            self._construct(callee, arguments)
        elif base is functools.partial:
            self._accesses.watch_items(callee.keywords)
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
            self._accesses.watch_contents(*arguments)
            self.follow(names, callee._implementation, *arguments)
        elif base is torch.ScriptFunction and (unseen := _UNSEEN_IN_SCRIPT.search(str(callee.inlined_graph))):
            raise NeedsEager(f"calls the TorchScript function {callee.name}, which uses {unseen[0]}")
        elif base is weakref.ref:
            self._follow_weak(callee)
        elif base in (operator.itemgetter, torch.ScriptFunction) or is_numpy(base, "ufunc"):
            self._accesses.misleads_dynamo |= is_numpy(base, "ufunc")
            self._accesses.watch_contents(callee, *arguments)
        else:
            self._apply(None, getattr(callee, "__qualname__", base.__name__), arguments)

    def _follow_weak(self, reference: weakref.ref[Any]) -> None:
        """To watch its object would keep that alive, unless a watched place holds it anyway."""
        target = weakref.ref.__call__(reference)
        if self._accesses.is_old(reference) and target is not None and not self._accesses.is_old(target):
            raise NeedsEager(f"reaches a {type(target).__name__} only through a weak reference")

    def _construct(self, cls: type, arguments: Sequence[Any]) -> None:
        self._accesses.watch_class(cls)
        if cls is type and len(arguments) == 1:
            self._accesses.watch_type_of(arguments[0])
        else:
            self._apply(use_by_constructor(cls), cls.__name__, arguments)

    def _follow_memoised(self, names: tuple[str, ...], callee: Any, arguments: Sequence[Any]) -> None:
        """A miss changes the cache, and so is an effect. After a hit, the cache must keep that answer."""
        if callee.cache_parameters()["maxsize"] == 0 or any(map(self._is_made_tensor, arguments)):
            self.follow(names, callee.__wrapped__, *arguments)  # No earlier call can have left an answer.
        elif all(map(self._is_lasting, arguments)):
            self._state.watch_call(remembered_answer, callee, names, *arguments)
            self._accesses.note_write(callee)
            self._accesses.misleads_dynamo |= type(remembered_answer(callee, names, *arguments)) not in CONSTANTS
        else:
            raise NeedsEager(f"asks the cache of {callee.__name__} about an object that is new in each call")

    def _is_made_tensor(self, value: Any) -> bool:
        is_given = id(value) in self._accesses.arguments
        return type(value) is torch.Tensor and not is_given and not self._accesses.is_old(value)

    def _is_lasting(self, value: Any) -> bool:
        if type(value) is tuple:
            return all(map(self._is_lasting, value))
        if type(value) is MethodType:
            return self._is_lasting(value.__self__)
        return type(value) in CONSTANTS or self._accesses.is_old(value)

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
        self._accesses.misleads_dynamo |= native.is_numpy() or native.name in ("numpy", "from_numpy")
        if native.is_numpy() and any(type(each) is str and each in ("now", "today") for each in arguments):
            raise NeedsEager("asks NumPy for the time")
        if special := self._special(native):
            special(self, *arguments)
        elif native.name == "__call__":
            self._follow_object((), arguments[0], arguments[1:])
        elif native.name == "__new__" and not isinstance(native.owner, str):
            self._construct(arguments[1], arguments[2:])
        elif (use := use_by(native)) is Use.QUERY:
            self._ask(native, function, arguments)
        elif use is None and (getter := getter_for(native)):
            self._state.watch_call(getter, *arguments[:-1])
        else:
            is_class_method = bool(arguments) and arguments[0] is native.owner
            self._apply(use, native, arguments[is_class_method:])

    @staticmethod
    @functools.lru_cache(maxsize=4096)
    def _special(native: Native) -> Callable[..., None] | None:
        if isinstance(native.owner, type) and issubclass(native.owner, dict) and native.name in Calls._KEYED:
            return Calls._KEYED[native.name]
        return Calls._SPECIAL.get(str(native)) or Calls._SPECIAL.get(f".{native.name}")

    def _ask(self, native: Native, function: Any, arguments: Sequence[Any]) -> None:
        if not all(map(self._is_lasting, arguments)):
            raise NeedsEager(f"calls {native} on an object that is new in each call")
        is_method = native.owner is torch._C.TensorBase
        self._state.watch_call(getattr(native.owner, native.name) if is_method else function, *arguments)

    def _apply(self, use: Use | None, name: str | Native, arguments: Sequence[Any]) -> None:
        if use is None:
            said = "a method of an extension" if str(name).startswith("pybind11_") else name
            raise NeedsEager(f"calls {said}, which is not known to be pure")
        if use is Use.NOTHING:
            for argument in arguments:
                self._accesses.watch_type_of(argument)
        elif use is Use.OWN_ITEMS:
            self._accesses.watch_items(arguments[0])
            self._accesses.watch_contents(*arguments[1:])
        else:
            self._accesses.watch_contents(*arguments)
        if use is Use.CALLS:
            for argument in filter(callable, arguments):
                self._hand_on(argument, name)

    def _hand_on(self, callee: Any, receiver: str | Native) -> None:
        """Native code will call it, with arguments that are not known, but whose contents are watched."""
        cls = type(callee)
        if cls is MethodType:
            return self._hand_on(callee.__func__, receiver)
        if cls is functools.partial:
            return self._apply(
                Use.CALLS, receiver, (callee.func, *callee.args, *callee.keywords.values(), callee.keywords)
            )
        if cls in NATIVE_FUNCTIONS:
            native, bound = identify(callee)
            self._accesses.watch_contents(*bound)
            is_pure = use_by(native) in (Use.NOTHING, Use.CONTENTS, Use.OWN_ITEMS)
            is_known = callee in (len, max, min) or (is_pure and self._special(native) in (None, *self._KEYED.values()))
        elif issubclass(cls, type):
            self._accesses.watch_class(callee)
            is_known = callee is type or use_by_constructor(callee) in (Use.NOTHING, Use.CONTENTS)
        else:
            is_in_python = type(self._accesses.class_attribute(cls, "__call__")) is FunctionType
            is_known = is_in_python or cls in (FunctionType, operator.itemgetter) or kind_of(cls) is Kind.VALUE
        if not is_known:
            raise NeedsEager(f"passes {getattr(callee, '__name__', cls.__name__)} to {receiver}")
        return None

    # The native functions that need more than a `Use`. Each method takes the function's own arguments.

    def _get_attribute(self, subject: Any, name: str, *_default: Any) -> None:
        self.load_attribute(subject, name)

    def _set_attribute_directly(self, subject: Any, name: str, *_value: Any) -> None:
        self.store_attribute(subject, name)

    def _get_through(self, descriptor: Any, subject: Any, *_rest: Any) -> None:
        if subject is not None:
            self._accesses.watch_native_attribute(subject, descriptor)

    def _get_namespace(self, *subject: Any) -> None:
        if not subject:
            raise NeedsEager("calls vars without an argument")
        self.load_attribute(subject[0], "__dict__")

    def _copy(self, subject: Any, *_protocol: Any) -> None:
        self._accesses.watch_all_attributes(subject)

    def _get_length(self, container: Any) -> None:
        self._accesses.watch_length(container)

    def _get_item(self, mapping: Any, key: Any, *_default: Any) -> None:
        self._accesses.watch_item(mapping, key)

    def set_item(self, container: Any, key: Any, *value: Any) -> None:
        if self._accesses.is_old(container):
            if kind_of(type(container)) is Kind.BUFFER:  # Even for a while: a tensor may share its memory.
                raise NeedsEager(f"writes to a {type(container).__name__}")
            self._accesses.note_write(container)
        self._accesses.watch_item(container, key)
        if not isinstance(container, dict):
            self._accesses.watch_contents(*value)

    def _identify(self, value: Any) -> None:
        """The signature does not tell one argument from an equal one, so it must not be the key of a cache."""
        if id(value) in self._accesses.arguments and not self._accesses.is_old(value):
            raise NeedsEager(f"uses the identity of a {type(value).__name__} that it is given")

    def _hash(self, value: Any) -> None:
        self._accesses.watch_contents(value)
        if is_hashed_by_identity(value):
            self._identify(value)

    def _format(self, template: str, *arguments: Any) -> None:
        if _FIELD_WITH_ATTRIBUTE.search(template):
            raise NeedsEager("reads an attribute in a format string")
        self._accesses.watch_contents(*arguments)

    def _use_context_variable(self, variable: contextvars.ContextVar[Any], *_value: Any) -> None:
        self._accesses.note_write(variable)
        self._state.watch_call(contextvars.ContextVar.get, variable)

    def _wrap_array(self, array: Any) -> None:
        """The tape reads its numbers on each call."""
        self._accesses.watch_layout(array)

    def _require_gradient(self, tensor: torch.Tensor, *_wanted: bool) -> None:
        self.store_attribute(tensor, "requires_grad")

    def _ask_abstract_class(self, _cls: type, subject: Any) -> None:
        """The token changes whenever a class is registered with an abstract one."""
        self._accesses.watch_type_of(subject)
        self._state.watch_call(abc.get_cache_token)

    def _warn(self, *arguments: Any) -> None:
        """A warning that is shown runs Python that prints it. One that is not stays so while the filters do."""
        self.load_attribute(warnings, "filters")
        self._accesses.watch_contents(warnings.filters, *arguments)

    _KEYED: ClassVar[dict[str, Callable[..., None]]] = {
        **_each("get __getitem__ __contains__", _get_item),
        "__setitem__": set_item,
    }
    # A name that starts with a dot is that of a method of any type.
    _SPECIAL: ClassVar[dict[str, Callable[..., None]]] = {
        **_each("getattr hasattr .__getattribute__", _get_attribute),
        **_each("setattr delattr", assign_attribute),
        **_each(".__setattr__ .__delattr__", _set_attribute_directly),
        **_each("member_descriptor.__get__ getset_descriptor.__get__", _get_through),
        **_each("member_descriptor.__set__ getset_descriptor.__set__", _get_through),
        **_each(".__reduce_ex__ .__reduce__ .__getstate__", _copy),
        **_each("id object.__hash__", _identify),
        **_each("str.format str.format_map", _format),
        **_each("ContextVar.get ContextVar.set ContextVar.reset", _use_context_variable),
        **_each("TensorBase.requires_grad_ TensorBase.detach_", _require_gradient),
        **_each("_abc._abc_instancecheck _abc._abc_subclasscheck", _ask_abstract_class),
        **_each("mappingproxy.get", _get_item),
        "vars": _get_namespace,
        "len": _get_length,
        "hash": _hash,
        "TensorBase.from_numpy": _wrap_array,
        "_warnings.warn": _warn,
    }
