"""The native functions that a recorded function may call, and how each treats its arguments.

No replay makes the call again. So a function is listed only if its result follows from its arguments, and it changes
nothing but those, or if all that it does reaches the tape as ops. Any other, such as `time.time`, `print` or a function
of an extension, rules out a replay.
"""

import array
import collections
import enum
import functools
import io
import itertools
import operator
import re
import types
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import torch

from fusee._object_kinds import Kind, is_numpy, kind_of, native_base


class Use(enum.Enum):
    NOTHING = enum.auto()  # It looks at no more than the types of its arguments.
    CONTENTS = enum.auto()  # It may read or change whatever its arguments hold, to any depth.
    OWN_ITEMS = enum.auto()  # The same, but it does not look into the items of its first argument.
    CALLS = enum.auto()  # As CONTENTS, and it may call an argument.
    QUERY = enum.auto()  # It tells some state of the process or the thread, and can be asked again before a replay.


class Native(NamedTuple):
    owner: Any  # The type that defines a method, or else the name of the function's module.
    name: str

    def __str__(self) -> str:
        owner = self.owner if isinstance(self.owner, str) else self.owner.__name__
        return f"{owner}.{self.name}".removeprefix("builtins.")

    def is_numpy(self) -> bool:
        return (self.owner if isinstance(self.owner, str) else self.owner.__module__).partition(".")[0] == "numpy"


_Value = TypeVar("_Value")


def for_names(names: str, value: _Value, prefix: str = "") -> dict[str, _Value]:
    """Rows of a table: one for each word of `names`."""
    return dict.fromkeys((prefix + name for name in names.split()), value)


# The signature holds the modes that these ask for or set, and it is read again after the recording.
_TORCH_MODES = """
    is_grad_enabled _set_grad_enabled get_default_dtype _set_default_dtype _get_tracing_state _is_tracing
    is_autocast_cache_enabled set_autocast_cache_enabled autocast_increment_nesting autocast_decrement_nesting
    clear_autocast_cache _are_functorch_transforms_active _has_torch_function _has_torch_function_unary
    _has_torch_function_variadic _is_torch_function_enabled _is_torch_function_mode_enabled _len_torch_function_stack
    _get_function_stack_at _pop_torch_function_stack _push_on_torch_function_stack _len_torch_dispatch_stack
"""
_FUNCTIONS = {
    **for_names(
        "callable issubclass isinstance globals sys.exc_info sys.exception sys.intern _typing._idfunc", Use.NOTHING
    ),
    **for_names("object.__new__ object.__init__ object.__eq__ object.__ne__ type.mro function.__get__", Use.NOTHING),
    **for_names("type.__instancecheck__ type.__subclasscheck__ object.__subclasshook__ property.__get__", Use.NOTHING),
    **for_names(
        "object.__repr__ object.__str__ object.__format__ type.__repr__ _contextvars.copy_context", Use.NOTHING
    ),
    **for_names("_filters_mutated _filters_mutated_lock_held _acquire_lock _release_lock", Use.NOTHING, "_warnings."),
    **for_names(_TORCH_MODES, Use.NOTHING, "torch."),
    **for_names(
        "_log_api_usage_once _cuda_isCurrentStreamCapturing _stash_obj_in_tls _remove_obj_from_tls __enter__ __exit__",
        Use.NOTHING,
        "torch.",
    ),
    **for_names("abs all any ascii bin chr divmod format hex next oct ord pow repr round sum", Use.CONTENTS),
    **for_names("_collections._count_elements torch._infer_size", Use.CONTENTS),
    **for_names("_FunctionBase.apply _EngineBase.run_backward Generator.get_state", Use.CONTENTS),
    **for_names("iter max min sorted _functools.reduce list.sort Pattern.sub Pattern.subn", Use.CALLS),
    **for_names(
        "_thread.get_ident posix.getpid posix.cpu_count sys.getrecursionlimit sys.getdefaultencoding", Use.QUERY
    ),
}
_PURE_MODULES = re.compile(
    r"c?math|_operator|binascii|unicodedata|_s(truct|re|tring)|torch\._(ops\..*|nn|fft|linalg|special|functorch)"
)
_CALLING_MODULES = frozenset({"_bisect", "_heapq"})
_TORCH_QUERY = re.compile(r"(_cuda|_xpu|_mps|_accelerator)?_?(get|is|has|are)[_A-Z]\w+|_nnpack_available")
_TENSOR_QUERIES = frozenset({"is_inference", "is_pinned", "is_set_to", "_is_view", "_use_count"})
# They reach memory or autograd past the ops, and past `_reads`.
_UNSEEN_IN_TORCH = frozenset(
    {"const_data_ptr", "as_subclass", "_make_subclass", "_make_wrapper_subclass", "_from_blob", "frombuffer"}
)
_UNSEEN_IN_NUMPY = re.compile(r"fromfile|tofile|dump|frompyfunc|_load_from_filelike|_?set_\w+|datetime\w+|.*busday.*")
_OWN_ITEMS = frozenset(
    """append appendleft extend insert pop popleft clear copy reverse keys values items get setdefault update add
    discard __init__ __len__ __getitem__ __setitem__ __delitem__""".split()  # noqa: SIM905
)

# Making one of these, and each of its methods, is pure.
_PURE_TYPES = frozenset(
    {
        *(bool, int, float, complex, str, bytes, bytearray, memoryview),
        *(range, slice, tuple, list, dict, set, frozenset),
        *(enumerate, zip, reversed, types.GeneratorType, types.MappingProxyType, types.SimpleNamespace, array.array),
        *(collections.OrderedDict, collections.deque, io.StringIO, io.BytesIO, re.Pattern, re.Match),
        *(operator.itemgetter, torch.Size, torch.device, torch.dtype, torch.finfo, torch.iinfo),
    }
)
_CALLING_TYPES = frozenset(
    {map, filter, collections.defaultdict, *(each for each in vars(itertools).values() if isinstance(each, type))}
)
# These only keep their arguments.
_KEEPING_TYPES = frozenset(
    {
        *(object, super, functools.partial, types.MethodType, weakref.ref, operator.attrgetter, operator.methodcaller),
        *(property, torch._C._FunctionBase, torch._C.DisableTorchFunctionSubclass),
    }
)
_TORCH_GUARDS = frozenset({"_InferenceMode", "_DisableAutocast"})

_METHODS = (types.MethodDescriptorType, types.WrapperDescriptorType, types.ClassMethodDescriptorType)
NATIVE_FUNCTIONS = (*_METHODS, types.BuiltinFunctionType, types.MethodWrapperType)


def identify(function: Any) -> tuple[Native, tuple[Any, ...]]:
    """For one of NATIVE_FUNCTIONS. Also returns the argument that is bound to it, if any."""
    name = function.__name__
    if type(function) in _METHODS:
        return Native(function.__objclass__, name), ()
    bound = function.__self__
    if type(function) is types.MethodWrapperType:
        return Native(function.__objclass__, name), (bound,)
    if function.__qualname__.startswith("_VariableFunctionsClass."):
        return Native(torch._C.TensorBase, name), ()
    if function.__module__ is not None:
        return Native(function.__module__.replace("torch._C", "torch"), name), ()
    if bound is None:  # A static method.
        return Native(function.__qualname__.partition(".")[0], name), ()
    classes = (*(bound.__mro__ if isinstance(bound, type) else ()), *type(bound).__mro__)
    owner = next((cls for cls in classes if type(vars(cls).get(name)) in NATIVE_FUNCTIONS), type(bound))
    return Native(owner, name), (bound,)


@functools.lru_cache(maxsize=4096)
def use_by(function: Native) -> Use | None:
    """None for one that is not known."""
    owner, name = function
    if str(function) in _FUNCTIONS:
        return _FUNCTIONS[str(function)]
    if isinstance(owner, str):
        return _use_by_free_function(owner, name)
    if owner is torch._C.TensorBase:
        return None if name in _UNSEEN_IN_TORCH else Use.QUERY if name in _TENSOR_QUERIES else Use.CONTENTS
    if kind_of(owner) in (Kind.DICT, Kind.COLLECTION) and name in _OWN_ITEMS:
        return Use.OWN_ITEMS
    if hasattr(owner, "__next__") and name in ("__next__", "__iter__"):
        return Use.CONTENTS
    if is_numpy(owner, "ndarray", "generic"):
        return None if _UNSEEN_IN_NUMPY.fullmatch(name) else Use.CONTENTS
    return use_by_constructor(owner) if owner not in _KEEPING_TYPES or name.startswith("__") else None


def _use_by_free_function(module: str, name: str) -> Use | None:
    if module == "torch" and _TORCH_QUERY.fullmatch(name):
        return Use.QUERY
    if module.partition(".")[0] == "numpy" and not module.startswith("numpy.random"):
        return None if _UNSEEN_IN_NUMPY.fullmatch(name) else Use.CONTENTS
    if module in _CALLING_MODULES:
        return Use.CALLS
    return Use.CONTENTS if _PURE_MODULES.fullmatch(module) and (module, name) != ("_operator", "call") else None


def use_by_constructor(cls: type) -> Use | None:
    """Of the native part of making an instance."""
    base = native_base(cls)
    if base in _KEEPING_TYPES or (cls.__module__ == "torch._C" and cls.__name__ in _TORCH_GUARDS):
        return Use.NOTHING
    if base in _CALLING_TYPES:
        return Use.CALLS
    is_tensor = base is torch._C.TensorBase or type(base) is type(torch.FloatTensor)
    is_numeric = is_numpy(base, "ndarray", "broadcast", "nditer") or base.__module__.startswith("numpy._core")
    is_pure = base in _PURE_TYPES or issubclass(base, (BaseException, tuple)) or kind_of(cls) is Kind.VALUE
    return Use.CONTENTS if is_pure or is_tensor or is_numeric else None


def getter_for(function: Native) -> Callable[..., Any] | None:
    """If the function sets one of PyTorch's flags, the one that tells it, given all arguments but the last."""
    if function.owner != "torch" or not re.match("(_cuda)?_?set_", function.name):
        return None
    name = re.sub("_set_sdp_use_(.+)", r"_get_\1_sdp_enabled", function.name)
    names = (name.replace("set", verb).removeprefix(prefix) for prefix in ("", "_") for verb in ("get", "is"))
    return next((getattr(torch._C, name) for name in names if hasattr(torch._C, name)), None)
