"""A tensor compiler for CPUs. Use it as ``torch.compile(model, backend="fusee")``, which needs no import."""

import os as _os
import typing as _typing
from collections.abc import Callable as _Function

from fusee import _fork
from fusee._reports import reports

if _typing.TYPE_CHECKING:
    from fusee._load import Model

__all__ = ["jit", "load", "reports"]

_Callable = _typing.TypeVar("_Callable", bound=_Function[..., _typing.Any])


@_typing.overload
def jit(function: _Callable, /, **options: object) -> _Callable: ...
@_typing.overload
def jit(**options: object) -> _Function[[_Callable], _Callable]: ...
def jit(function: _typing.Any = None, /, **options: object) -> _typing.Any:
    """For inference: runs a module's or function's Python once for each signature, and then replays native code.

    It is also a decorator, with or without options.
    """
    with _fork.importing:
        from fusee._jit.wrappers import wrap  # Imported late, so that `fusee.load` needs no torch.

    return wrap(function, options) if function is not None else lambda decorated: wrap(decorated, options)


def load(path: str | _os.PathLike[str], **options: object) -> "Model":
    """Reads an .onnx, .pt2, .fir or .fusee file, as a function of NumPy arrays. It needs no torch."""
    with _fork.importing:
        from fusee._load import Model  # Imported late, so that the back end needs no NumPy.

    return Model(path, options)
