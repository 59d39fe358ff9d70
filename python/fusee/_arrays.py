"""Turns the arguments of a loaded model's call into the arrays that it reads, and allocates those that it writes."""

import numbers
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy
import numpy.typing

from fusee import _accounts, _native

_NAMES = {"bool": "bool", "bf16": "bfloat16"} | {
    f"{letter}{bits}": f"{word}{bits}"
    for letter, word in (("u", "uint"), ("i", "int"), ("f", "float"))
    for bits in (8, 16, 32, 64)
}
_DTYPES = {_NAMES[dtype.name]: dtype for dtype in _native.DType}


class Input(NamedTuple):
    name: str
    dtype: str  # NumPy's name.
    shape: tuple[int | str, ...] | None  # With a name for each size that varies. None if any rank will do.


def describe(name: str, dtype: _native.DType, shape: Iterable[int | str] | None) -> Input:
    return Input(name, _NAMES[dtype.name], None if shape is None else tuple(shape))


class Inputs:
    """The inputs of a model or a session, which `owner` names. `copies` counts the bytes that are copied."""

    def __init__(self, owner: str, ports: Iterable[Input], copies: Counter[str]) -> None:
        self.ports = tuple(ports)
        self._owner = owner
        self._copies = copies
        self._dtypes = [(_DTYPES[port.dtype], _numpy_dtype(port.dtype)) for port in self.ports]

    def __str__(self) -> str:
        return ", ".join(
            f"{name}: {dtype}[{'...' if shape is None else ', '.join(map(str, shape))}]"
            for name, dtype, shape in self.ports
        )

    def array(self, index: int, value: Any) -> tuple[_native.DType, numpy.typing.NDArray[Any]]:
        ours, dtype = self._dtypes[index]
        return ours, _as_array(self.ports[index], dtype, value, self._copies)

    def arrays(
        self, arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> list[tuple[_native.DType, numpy.typing.NDArray[Any]]]:
        if keywords or len(arguments) != len(self.ports):
            arguments = self._in_order(arguments, keywords)
        return list(map(self.array, range(len(arguments)), arguments))

    def _in_order(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Any, ...]:
        names = [port.name for port in self.ports]
        known = f"the {self._owner}'s inputs are {', '.join(names) or 'none'}"
        if len(arguments) > len(names):
            raise TypeError(f"{len(arguments)} inputs were given, but {known}")
        rest = names[len(arguments) :]
        for name in keywords:
            if name not in rest:
                raise TypeError(
                    f"the input {name} is given twice" if name in names else f"there is no input {name}; {known}"
                )
        if missing := [name for name in rest if name not in keywords]:
            raise TypeError(f"these inputs are missing: {', '.join(missing)}")
        return (*arguments, *(keywords[name] for name in rest))


def _numpy_dtype(name: str) -> numpy.dtype[Any]:
    if name == "bfloat16":
        try:
            __import__("ml_dtypes")
        except ImportError:
            raise ImportError("NumPy has bfloat16 only with the package ml_dtypes; install it") from None
    return numpy.dtype(name)


def _as_array(port: Input, dtype: numpy.dtype[Any], value: Any, copies: Counter[str]) -> numpy.typing.NDArray[Any]:
    array = numpy.asarray(value)
    if array.dtype != dtype:
        # Python's own numbers have no width, and take that of the input.
        if isinstance(value, (list, tuple, int, float)) and not isinstance(value, numpy.generic):
            array = _converted(port, dtype, value, array)
        elif array.dtype.newbyteorder("=") != dtype:
            raise TypeError(f"the input {port.name} must be {port.dtype}, not {array.dtype}; convert it with astype")
    elif dtype.kind == "b" and array.view(numpy.uint8).max(initial=0) > 1:
        # NumPy takes any byte but 0 for true, and kernels only 1.
        array = numpy.asarray(array.view(numpy.uint8) != 0)
    if array.dtype == dtype and array.flags.c_contiguous:
        return array
    what = f"input {port.name}, for its layout"
    return _accounts.copy(copies, what, array.nbytes, lambda: array.astype(dtype, order="C"))


def _converted(
    port: Input, dtype: numpy.dtype[Any], value: Any, inferred: numpy.typing.NDArray[Any]
) -> numpy.typing.NDArray[Any]:
    """A number or nested lists in the input's dtype. Floats are rounded, and what does not fit is an error."""
    whole = dtype.kind in "biu"
    array = inferred
    if not numpy.can_cast(array.dtype, numpy.int64 if whole else numpy.float64, "same_kind"):
        # NumPy makes floats or objects of integers that no one dtype holds, so only the elements can tell.
        array = numpy.asarray(value, object)
        if not all(isinstance(element, numbers.Integral if whole else numbers.Real) for element in array.flat):
            raise TypeError(f"the input {port.name} must be {port.dtype}, not {inferred.dtype}; convert it with astype")
    if whole:
        low, high = (0, 1) if dtype.kind == "b" else (numpy.iinfo(dtype).min, numpy.iinfo(dtype).max)
        misfits = [end for end in (array.min(initial=0), array.max(initial=0)) if not low <= int(end) <= high]
    else:
        array = array.astype(numpy.float64)
        with numpy.errstate(over="ignore"):
            misfits = list(array[numpy.isfinite(array) & ~numpy.isfinite(array.astype(dtype))])
    if misfits:
        raise OverflowError(f"the input {port.name} is {port.dtype}, which cannot hold {misfits[0]}")
    return array.astype(dtype)


def allocate(dtype: _native.DType, shape: tuple[int, ...]) -> numpy.typing.NDArray[Any]:
    return numpy.empty(shape, _numpy_dtype(_NAMES[dtype.name]))
