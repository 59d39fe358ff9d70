"""A tensor compiler for CPUs and NVIDIA's GPUs.

Use it as ``torch.compile(model, backend="fusee")``, which needs no import.
"""

import importlib.util as _importing
import os as _os
import typing as _typing
import warnings as _warnings
from collections.abc import Callable as _Function
from importlib import import_module as _import_module

from fusee import _fork
from fusee._reports import reports

if _typing.TYPE_CHECKING:
    from fusee._load import Model
    from fusee._onnxruntime.options import RunOptions, SessionOptions
    from fusee._onnxruntime.session import InferenceSession

__all__ = ["InferenceSession", "RunOptions", "SessionOptions", "jit", "load", "replace_onnxruntime", "reports"]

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
        if not _importing.find_spec("fusee._capture"):
            _warnings.warn(
                "fusee.jit does not know this release of Python, and leaves the function in eager. "
                'Use torch.compile(..., backend="fusee"), or a newer Fusee.',
                stacklevel=2,
            )
            return function if function is not None else lambda decorated: decorated
        from fusee._jit.wrappers import wrap  # Imported late, so that `fusee.load` needs no torch.

    return wrap(function, options) if function is not None else lambda decorated: wrap(decorated, options)


def load(path: str | _os.PathLike[str], **options: object) -> "Model":
    """Reads an .onnx, .pt2, .fir or .fusee file, as a function of NumPy arrays. It needs no torch."""
    with _fork.importing:
        from fusee._load import Model  # Imported late, so that the back end needs no NumPy.

    return Model(path, options)


def replace_onnxruntime() -> None:
    """From now on, `import onnxruntime` gives Fusee. Call it before importing a package that uses ONNX Runtime."""
    with _fork.importing:
        from fusee._onnxruntime import package

    package.install()


# The module of each class that is imported when it is first named, since a session needs NumPy.
_LATE_CLASSES = {"InferenceSession": "session", "RunOptions": "options", "SessionOptions": "options"}


def __getattr__(name: str) -> object:
    if name not in _LATE_CLASSES:
        raise AttributeError(f"module 'fusee' has no attribute {name!r}")
    with _fork.importing:
        return getattr(_import_module(f"fusee._onnxruntime.{_LATE_CLASSES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_LATE_CLASSES})
