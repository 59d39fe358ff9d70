"""Follows the reads and writes of a running function, and watches each place before the function first touches it.

A *place* is a variable, an attribute or a container's item. To *watch* it is to record its value, which is compared
again before each replay.

An object is *old* if it existed before the call: a class, a module, an enum, or anything that is read from an old
object. Only old objects are watched. The signature covers the arguments, and the call has created everything else.
"""

import collections
import enum
import gc
import sys
import threading
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from types import (
    CellType,
    CodeType,
    FrameType,
    FunctionType,
    GetSetDescriptorType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
    WrapperDescriptorType,
)
from typing import Any

import torch

from fusee._jit.counters import Counters
from fusee._jit.object_kinds import CONSTANTS, Kind, is_hashed_by_identity, is_immutable, is_numpy, kind_of, native_base
from fusee._jit.signature import is_in_signature
from fusee._jit.state import ABSENT, WHOLE, State
from fusee._recording.refusal import Line, NeedsEager, users_line
from fusee._torch import internals

# Limits on a watched container. Comparing more before each replay could cost more than the replay saves.
_MOST_ITEMS = 1 << 16
_MOST_BYTES = 1 << 24

_NATIVE_ATTRIBUTES = (GetSetDescriptorType, MemberDescriptorType)
_CLASS = vars(object)["__class__"]
_MRO = vars(type)["__mro__"]
_CELL_CONTENTS = vars(CellType)["cell_contents"]
_REQUIRES_GRAD = vars(internals.TensorBase)["requires_grad"]
_FUNCTION_PARTS = [vars(FunctionType)[name] for name in ("__code__", "__defaults__", "__kwdefaults__")]
_SHOWING_PARTS = (SimpleNamespace, BaseException)  # Like containers, these show what they hold.
_ARRAY_LAYOUT = frozenset({"shape", "ndim", "size", "dtype"})
# The native attributes of a tensor that reveal more than its layout, and that neither the tape nor `reads` sees.
_TENSOR_HISTORY = frozenset(
    {"_version", "_cdata", "_base", "grad_fn", "_grad_fn", "_grad", "is_leaf", "retains_grad", "output_nr"}
    | {"_backward_hooks", "_post_accumulate_grad_hooks", "grad_dtype"}
)


def _dict_of_class(cls: type) -> dict[str, Any]:
    """The real dict behind a class's read-only `__dict__` proxy."""
    own: dict[str, Any] = gc.get_referents(vars(type)["__dict__"].__get__(cls))[0]
    return own


def _items_of(container: Any, base: Any) -> tuple[Any, ...]:
    """The container's items as its native `base` iterates them, bypassing any override in a subclass."""
    return tuple(base.__iter__(container))


def _bytes_of(buffer: Any) -> bytes:
    return memoryview(buffer).tobytes()


def _layout_of(array: Any) -> tuple[Any, ...]:
    return array.shape, array.strides, array.dtype.str, array.ctypes.data


def _thread_entry(local: threading.local, name: str) -> object:
    entries = threading.local.__getattribute__(local, "__dict__")
    return entries if name == "__dict__" else entries.get(name, ABSENT)


class Accesses:
    """Collects the state that one recorded call touches. The methods raise NeedsEager for state that cannot be
    watched."""

    def __init__(self, arguments: Mapping[int, object], objects: Sequence[object] = ()) -> None:
        """`arguments` has the call's arguments and all that they hold, by id. `objects` is as in a Call."""
        self.state = State()
        self.arguments = arguments
        self.counters = Counters(objects)
        # For messages: the line that may first have written each place.
        self.lines: dict[tuple[int, Hashable], Line] = {}
        self.cell_names: dict[int, str] = {}
        self.reads_buffers = False
        # Called before the function touches an array, whose memory a tensor may share.
        self.before_buffer: Callable[[], None] = lambda: None
        # Whether torch.compile would run the call wrongly. For example, Dynamo replaces NumPy and skips an `lru_cache`.
        self.misleads_dynamo = False
        self.imports: set[str] = set()
        self._old = self.state.objects
        self._made: set[int] = set()  # The code of the functions that the call has made.
        self._kinds: dict[type, Kind] = {}
        self._class_attributes: dict[tuple[type, str], Any] = {}
        self._watched_whole: set[int] = set()
        self._watched_deeply: set[int] = set()
        for cls in (torch.Tensor, torch.nn.Parameter):  # The tracer does not report operators on these.
            self.watch_class(cls)

    def is_old(self, value: object) -> bool:
        if issubclass(type(value), (type, ModuleType, enum.Enum)):
            self.state.add(value)
        return id(value) in self._old

    # Functions and their variables. A result of True tells the tracer not to report the same access again.

    def make_function(self, code: CodeType) -> None:
        self._made.add(id(code))

    def enter(self, function: FunctionType) -> bool:
        """Watches a function that starts to run. It counts as old unless the call created it or was given it, since
        native code can fetch a function from a class without the tracer seeing that."""
        is_new = id(function.__code__) in self._made or id(function) in self.arguments
        if is_new and id(function) not in self._old:
            return False
        self.state.add(function, function.__globals__, function.__closure__)
        self.cell_names.update(zip(map(id, function.__closure__ or ()), function.__code__.co_freevars, strict=True))
        for part in _FUNCTION_PARTS:
            self.state.watch_descriptor(function, part)
        if function.__kwdefaults__:
            self.state.watch_dict(function.__kwdefaults__)
        return True

    def load_global(self, name: str, own: dict[str, Any], builtins: dict[str, Any]) -> bool:
        self.state.add(own)
        if self.state.watch_entry(own, name) is ABSENT:
            self.state.watch_entry(builtins, name)
        return True

    def store_global(self, name: str, own: dict[str, Any], _builtins: dict[str, Any]) -> bool:
        self.note_write(own, name)
        self.state.watch_entry(own, name)
        return True

    def load_cell(self, cell: CellType) -> bool:
        if id(cell) in self._old:
            self.state.watch_descriptor(cell, _CELL_CONTENTS)
        return id(cell) in self._old

    def store_cell(self, cell: CellType) -> bool:
        if id(cell) in self._old:
            self.note_write(cell)
        return self.load_cell(cell)

    def note_write(self, subject: object, key: Hashable = WHOLE) -> None:
        if (id(subject), key) not in self.lines:
            self.lines[id(subject), key] = users_line()

    # Classes and attributes.

    def watch_class(self, cls: type) -> Kind:
        """Watches a class and all its methods, which native code may call. Other attributes are watched as they are
        read."""
        if cls not in self._kinds:
            self._kinds[cls] = kind_of(cls)
            if not is_immutable(cls):
                self.state.watch_descriptor(cls, _MRO)
                own = _dict_of_class(cls)
                for name, value in list(own.items()):
                    if hasattr(type(value), "__get__") or callable(value):
                        self.state.watch_entry(own, name)
                for base in cls.__bases__:
                    self.watch_class(base)
        return self._kinds[cls]

    def finish(self) -> State:
        """Returns the state of a call that had no effect. First adds the places that Python itself may have changed: a
        class gets an attribute when an instance is first copied, and `sys.modules` an entry on a first import."""
        for cls in self._kinds:
            if not is_immutable(cls):
                self.state.watch_size(_dict_of_class(cls))
        for name in self.imports:
            self.state.watch_entry(sys.modules, name)
        if torch.is_grad_enabled():  # A variant checks this only for the tensors on its tape.
            for wrapper in self.state.wrappers():
                self.state.watch_descriptor(wrapper, _REQUIRES_GRAD)
        return self.state

    def watch_type_of(self, value: object) -> Kind:
        cls = type(value)
        if issubclass(cls, dict):  # It may hold an object's attributes.
            self.counters.pin(value)
        if id(value) in self._old and not is_immutable(cls):
            self.state.watch_descriptor(value, _CLASS)
        return self._kinds.get(cls) or self.watch_class(cls)

    def class_attribute(self, cls: type, name: str) -> Any:
        """Watches a class attribute, and returns it as stored, without calling a descriptor. Returns ABSENT if there is
        none."""
        if (cls, name) not in self._class_attributes:
            self._class_attributes[cls, name] = self._look_up(cls.__mro__, name)
        return self._class_attributes[cls, name]

    def _look_up(self, classes: Sequence[type], name: str) -> Any:
        for cls in classes:
            if is_immutable(cls):
                value = vars(cls).get(name, ABSENT)
            else:
                value = self.state.watch_entry(_dict_of_class(cls), name)
            if value is not ABSENT:
                return value
        return ABSENT

    def watch_attribute(self, subject: Any, name: str) -> Any:
        """Watches every place where Python would look for `subject.name`. Returns the class's attribute of that
        name."""
        cls = type(subject)
        if cls is super:
            return self.watch_inherited(subject.__thisclass__, subject.__self__, name)
        if cls is MethodType:
            self.watch_attribute(subject.__func__, name)
        self.counters.pin(subject, name)
        is_old, kind = self.is_old(subject), self.watch_type_of(subject)
        if cls is FrameType or (is_old and kind is Kind.OPAQUE):
            raise _cannot_watch(subject)
        if kind is Kind.VALUE and native_base(cls) is cls:
            return ABSENT
        found = self.class_attribute(cls, name)
        if issubclass(cls, type):
            self.watch_class(subject)
            self.state.add(_dict_of_class(subject))
            self.class_attribute(subject, name)
        elif is_old and (type(found) not in _NATIVE_ATTRIBUTES or name == "__dict__"):
            self._watch_own_attribute(subject, name)
        elif id(subject) in self.arguments and not is_in_signature(subject, name):
            raise NeedsEager(f"reads the attribute {name} of a {cls.__name__} that it is given")
        if type(found) in _NATIVE_ATTRIBUTES and name != "__dict__":
            self.watch_native_attribute(subject, found)
        elif kind_of(type(found)) is Kind.OPAQUE and hasattr(type(found), "__get__") and not callable(found):
            raise _cannot_watch(found)
        return found

    def has_plain_access(self, subject: Any, name: str) -> bool:
        """Whether loads and stores of an argument's attribute go straight to its dict, and need no watching."""
        cls = type(subject)
        self.watch_class(cls)
        hooks = (self.class_attribute(cls, hook) for hook in ("__getattribute__", "__setattr__"))
        is_descriptor = any(hasattr(type(self.class_attribute(cls, name)), each) for each in ("__get__", "__set__"))
        return not (self.is_old(subject) or is_descriptor) and all(
            type(hook) is WrapperDescriptorType for hook in hooks
        )

    def watch_inherited(self, cls: type, subject: Any, name: str) -> Any:
        """For `super(cls, subject).name`."""
        own = subject if issubclass(type(subject), type) and issubclass(subject, cls) else type(subject)
        self.watch_class(own)
        self.watch_type_of(subject)
        found = self._look_up(own.__mro__[own.__mro__.index(cls) + 1 :], name)
        if type(found) in _NATIVE_ATTRIBUTES and own is not subject:
            self.watch_native_attribute(subject, found)
        return found

    def watch_native_attribute(self, subject: Any, descriptor: Any) -> None:
        name, owner = descriptor.__name__, descriptor.__objclass__
        if not self.is_old(subject):
            if owner is internals.TensorBase and name in _TENSOR_HISTORY:
                raise NeedsEager(f"reads .{name} of a tensor")
            if owner is FunctionType and name in ("__globals__", "__builtins__"):
                self.state.add(descriptor.__get__(subject))
        elif owner is internals.TensorBase:
            if name in _TENSOR_HISTORY or name == "requires_grad":
                self.state.watch_descriptor(subject, descriptor)
        elif is_numpy(owner, "ndarray") and name in _ARRAY_LAYOUT:
            self.watch_layout(subject)
        elif kind_of(owner) is Kind.BUFFER:
            self.watch_contents(subject)
        elif not (issubclass(type(subject), type) and is_immutable(subject)):
            self.state.watch_descriptor(subject, descriptor)

    def _watch_own_attribute(self, subject: Any, name: str) -> None:
        if isinstance(subject, threading.local):
            self.state.watch_call(_thread_entry, subject, name)
        elif (own := self.namespace_of(subject)) is not None and name != "__dict__":
            self.state.watch_entry(own, name)

    def namespace_of(self, subject: Any) -> dict[str, Any] | None:
        """The dict of an old object's attributes."""
        for cls in type(subject).__mro__:
            if type(descriptor := vars(cls).get("__dict__")) in _NATIVE_ATTRIBUTES:
                own: dict[str, Any] = self.state.watch_descriptor(subject, descriptor)
                return own
        return None

    def watch_all_attributes(self, subject: Any) -> None:
        """Watches everything that copying or pickling the object reads."""
        self.counters.pin(subject)
        self.watch_contents(subject)
        if self.is_old(subject) and not issubclass(type(subject), type):
            self.watch_attribute(subject, "__dict__")
            self.watch_items(object.__getattribute__(subject, "__dict__") if type(subject).__dictoffset__ else None)
            for cls in type(subject).__mro__:
                for slot in vars(cls).values():
                    if type(slot) is MemberDescriptorType:
                        self.state.watch_descriptor(subject, slot)

    # Containers.

    def watch_layout(self, array: Any) -> None:
        if id(array) in self._old:
            self.state.watch_call(_layout_of, array)

    def watch_length(self, container: Any) -> None:
        kind = self.watch_type_of(container)
        if kind is Kind.DICT and id(container) in self._old:
            self.state.watch_size(container)
        elif kind is Kind.COLLECTION and id(container) in self._old:
            self.state.watch_call(native_base(type(container)).__len__, container)
        elif kind not in (Kind.DICT, Kind.COLLECTION):
            self.watch_items(container)

    def watch_item(self, container: Any, key: Any) -> None:
        if type(container) is MappingProxyType:
            container = gc.get_referents(container)[0]
        kind, is_old = self.watch_type_of(container), id(container) in self._old
        if kind is Kind.DICT and is_old and self._is_plain_key(key):
            self.state.watch_entry(container, key)
        elif is_old and type(container) is list and type(key) is int:
            self.state.watch_call(list.__getitem__, container, key)
        elif is_old and type(container) is set and self._is_plain_key(key):
            self.state.watch_call(set.__contains__, container, key)
        else:
            if is_old or kind not in (Kind.DICT, Kind.COLLECTION):
                self.watch_items(container)
            self.watch_contents(key)

    def _is_plain_key(self, key: Any) -> bool:
        """Whether a lookup of this key runs no Python code, and the key is not an object that the call created."""
        if type(key) is tuple:
            return all(map(self._is_plain_key, key))
        return type(key) in CONSTANTS or (is_hashed_by_identity(key) and self.is_old(key))

    def watch_items(self, container: Any) -> None:
        """Watches a container's own items, but not what those items hold."""
        cls = type(container)
        if cls in CONSTANTS or cls is tuple:
            return
        kind = self.watch_type_of(container)
        if kind is Kind.HOLDER and not issubclass(cls, tuple) and not callable(container):  # Such as a dict's view.
            for part in gc.get_referents(container):
                self.watch_items(part)
        elif id(container) in self._old and id(container) not in self._watched_whole:
            self._watched_whole.add(id(container))
            self._watch_whole(container, kind)

    def _watch_whole(self, container: Any, kind: Kind) -> None:
        base = native_base(type(container))
        if kind is Kind.OPAQUE or (is_numpy(base, "ndarray") and container.dtype.kind not in "biufcSU"):
            raise _cannot_watch(container)
        if kind in (Kind.DICT, Kind.COLLECTION, Kind.BUFFER):
            size = memoryview(container).nbytes if kind is Kind.BUFFER else base.__len__(container)
            if size > (_MOST_BYTES if kind is Kind.BUFFER else _MOST_ITEMS):
                raise NeedsEager(f"reads a {base.__name__} that is too large to compare before each call")
            self.note_write(container)
        if kind is Kind.DICT:
            self.state.watch_dict(container)
        if kind is Kind.COLLECTION or (base is collections.OrderedDict and len(container) > 1):
            self.state.watch_call(_items_of, container, base)
        if kind is Kind.BUFFER:
            self.state.watch_call(_bytes_of, container)
            self.reads_buffers = True
            self.before_buffer()
        if is_numpy(base, "ndarray"):
            self.watch_layout(container)

    def watch_contents(self, *values: Any) -> None:
        """Watches, to any depth, all that native code can reach through these objects without asking for an
        attribute."""
        waiting = list(values)
        seen: set[int] = set()
        while waiting:
            value = waiting.pop()
            cls = type(value)
            if cls in CONSTANTS or cls is torch.Tensor or id(value) in seen or id(value) in self._watched_deeply:
                continue
            (self._watched_deeply if id(value) in self._old else seen).add(id(value))
            if cls is not tuple:
                self.watch_items(value)
            waiting += self._parts_of(value)

    def watch_text(self, *values: Any) -> None:
        """Watches what native code may show of these objects when it turns them into text."""
        self.watch_contents(*values)
        self.refuse_addresses(*values)

    def refuse_addresses(self, *values: Any) -> None:
        """Refuses objects whose text would show the address of an argument, which the signature does not cover."""
        waiting = list(values)
        seen: set[int] = set()
        while waiting:
            value = waiting.pop()
            cls = type(value)
            if cls in CONSTANTS or id(value) in seen or self.is_old(value):
                continue
            seen.add(id(value))
            if issubclass(cls, _SHOWING_PARTS) or kind_of(cls) in (Kind.DICT, Kind.COLLECTION, Kind.HOLDER):
                waiting += gc.get_referents(value)
            elif id(value) in self.arguments and type(self.class_attribute(cls, "__repr__")) is WrapperDescriptorType:
                raise NeedsEager(f"puts the address of a {cls.__name__} that it is given into text")

    def _parts_of(self, value: Any) -> Iterable[Any]:
        cls = type(value)
        if cls in (tuple, list):
            parts: Iterable[Any] = value
            return parts
        if issubclass(cls, SimpleNamespace):  # It compares and prints its attributes natively.
            return [self.namespace_of(value) if id(value) in self._old else vars(value)]
        kind = self._kinds[cls]
        if kind is Kind.DICT:
            return [*dict.keys(value), *dict.values(value)]
        if kind is Kind.COLLECTION or issubclass(cls, tuple):
            return _items_of(value, native_base(cls))
        return gc.get_referents(value) if kind is Kind.HOLDER and not callable(value) else ()


def _cannot_watch(value: object) -> NeedsEager:
    cls = type(value)
    name = f"{cls.__module__}.{cls.__qualname__}".removeprefix("builtins.")
    return NeedsEager(f"uses a {name}, whose state cannot be watched")
