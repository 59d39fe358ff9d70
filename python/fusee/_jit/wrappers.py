"""The wrappers that fusee.jit returns, which can be used wherever the original module or function could."""

import copy
import functools
import sys
from collections.abc import Callable, Mapping
from types import FunctionType, MethodType
from typing import Any

from torch import nn
from torch.compiler import is_dynamo_compiling
from torch.jit import ScriptModule

from fusee._capture import is_tracing_instructions
from fusee._jit.jitted import Jitted


def wrap(target: Callable[..., Any], options: Mapping[str, object]) -> Any:
    if isinstance(target, type) or not callable(target):
        raise TypeError(f"fusee.jit takes a module or a function, not {target!r}")
    if isinstance(target, nn.Module) and not isinstance(target, ScriptModule):
        return _wrap_module(target, options)
    return _Function(target, options)


def _wrap_module(module: nn.Module, options: Mapping[str, object], *, shapes_recur: bool = True) -> nn.Module:
    """Returns an instance of a new subclass that shares the module's `__dict__`. So it has the same attributes and the
    same keys in its state dict, and methods such as `generate` call the jitted forward."""
    kind = type(module)

    @functools.wraps(kind.forward)
    def forward(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling():
            return kind.forward(self, *args, **kwargs)
        return self._jitted_forward(*args, **kwargs)

    def reduced(self: Any, _protocol: int) -> Any:
        jitted = self.__call__.__self__
        return wrap, (jitted.__wrapped__, jitted._given)

    def copied(self: Any) -> Any:
        jitted = self.__call__.__self__
        return wrap(copy.copy(jitted.__wrapped__), jitted._given)

    members = {
        "__slots__": ("__call__", "_jitted_forward", "_jitted_parts"),
        "__module__": kind.__module__,
        "__qualname__": kind.__qualname__,
        "__new__": lambda _, *args, **kwargs: kind(*args, **kwargs),  # Slicing and from_pretrained make plain modules.
        "__reduce_ex__": reduced,
        "__copy__": copied,
        "forward": forward,
        **{name: _with_jitted_result(getter, options) for name, getter in _getters_of(kind).items()},
    }
    subclass = type(kind)(kind.__name__, (kind,), members)  # type: ignore[misc]
    wrapper: nn.Module = object.__new__(subclass)
    object.__setattr__(wrapper, "__dict__", vars(module))
    object.__setattr__(wrapper, "__call__", Jitted(module, options, shapes_recur=shapes_recur).__call__)
    object.__setattr__(
        wrapper, "_jitted_forward", Jitted(MethodType(kind.forward, module), options, shapes_recur=shapes_recur)
    )
    object.__setattr__(wrapper, "_jitted_parts", {})
    return wrapper


def _getters_of(kind: type) -> dict[str, FunctionType]:
    """The methods named `get_...` that a class adds to those of every module."""
    members = {name: value for base in reversed(kind.__mro__) for name, value in vars(base).items()}
    return {
        name: value
        for name, value in members.items()
        if name.startswith("get_") and type(value) is FunctionType and not hasattr(nn.Module, name)
    }


def _with_jitted_result(getter: FunctionType, options: Mapping[str, object]) -> Callable[..., Any]:
    """Makes a getter jit the network that it returns. A method such as `generate` runs an encoder that way, apart from
    the module's own forward, and once for each input."""

    @functools.wraps(getter)
    def get(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        part = getter(self, *args, **kwargs)
        if is_dynamo_compiling() or is_tracing_instructions() or not _is_unjitted_network(part):
            return part
        jitted = self._jitted_parts.get(getter)
        if jitted is None or vars(jitted) is not vars(part) or type(jitted).__base__ is not type(part):
            jitted = self._jitted_parts[getter] = _wrap_module(part, options, shapes_recur=False)
        return jitted

    return get


def _is_unjitted_network(value: object) -> bool:
    return (
        isinstance(value, nn.Module)
        and not isinstance(value, ScriptModule)
        and not hasattr(type(value), "_jitted_forward")
        and type(value).forward is not nn.Module.forward
        and any(True for _ in value.children())
    )


class _Bound:
    """Holds one instance's jitted method, in that instance's `__dict__`. A copy of the instance starts without
    recordings."""

    def __init__(self, jitted: "_Function | None" = None) -> None:
        self.jitted = jitted

    def __reduce__(self) -> Any:
        return _Bound, ()


class _Function(Jitted):
    """A jitted function. As a method, it keeps separate recordings for each instance."""

    def __init__(self, function: Callable[..., Any], options: Mapping[str, object]) -> None:
        functools.update_wrapper(self, function, updated=())
        super().__init__(function, options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "_function":
            raise AttributeError(name)
        return getattr(self._function, name)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is None or not hasattr(self._function, "__get__") or isinstance(self._function, MethodType):
            return self
        if is_dynamo_compiling() or not hasattr(instance, "__dict__"):
            return MethodType(self, instance)
        name = f"_fusee {self._function.__qualname__}"
        bound = vars(instance).get(name)
        if bound is None or bound.jitted is None or bound.jitted._function.__self__ is not instance:
            bound = vars(instance)[name] = _Bound(_Function(MethodType(self._function, instance), self._given))
        return bound.jitted

    def __reduce__(self) -> Any:
        """Pickles a decorated function by name, since that name now refers to this wrapper and not to the function
        inside."""
        defining_module = sys.modules.get(getattr(self._function, "__module__", ""))
        name = getattr(self._function, "__qualname__", "")
        return name if getattr(defining_module, name, None) is self else (wrap, (self._function, self._given))
