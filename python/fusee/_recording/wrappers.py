"""Follows wrapper subclasses, such as torchao's quantised weights, down to the plain tensors that they hold.

A *wrapper* is a tensor with a shape and a dtype but no memory, whose class implements each op in Python. It is never on
the tape. Its Python runs as a part of the recorded function, and the tape gets the ops that this applies to plain
tensors. `reads` calls the class's `__torch_function__` in that way, and this module its `__torch_dispatch__`.
"""

from collections.abc import Mapping, Sequence
from types import MethodType
from typing import Any

from torch.overrides import TorchFunctionMode

from fusee._recording.recorder import PLAIN_TYPES, ThreadMode
from fusee._torch import internals
from fusee._torch.internals import OpOverload


def only_wrapper_class(types: Sequence[type]) -> Any:
    """The one class among `types` that is not plain, if it is a wrapper's and overrides functions in Python. Else
    None."""
    others = set(types) - PLAIN_TYPES
    if len(others) != 1 or not all(map(internals.is_wrapper_class, others)):
        return None
    cls: Any = others.pop()
    return cls if type(cls.__torch_function__) is MethodType else None


class Unwrapper(ThreadMode):
    """A dispatch mode above the recorder, which hands an op on wrappers to their class. It leaves views and writes to
    the recorder, which refuses them, since the tape could not tell which wrappers share memory."""

    def __init__(self, catcher: TorchFunctionMode) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._catcher = catcher

    def __torch_dispatch__(
        self, op: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        if cls := _class_for(op, types):
            with self._catcher, self:
                return cls.__torch_dispatch__(op, types, args, kwargs or {})
        return _pass_on(op, args, kwargs or {})


def _class_for(op: Any, types: Sequence[type]) -> Any:
    is_aten = bool(types) and isinstance(op, OpOverload) and op.namespace == "aten"
    return only_wrapper_class(types) if is_aten and not (op.is_view or op._schema.is_mutable) else None


def _pass_on(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """A function of its own, so that the tracer of `fusee.jit` does not follow the call."""
    with internals.without_function_modes():
        return op(*args, **kwargs)


internals.hide_from_dynamo(Unwrapper.__torch_dispatch__)
