"""Loads a model given as file.py:function. A user's mistake raises a ValueError that names its cause."""

import importlib.util
import inspect
import math
import re
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch


class PythonModel:
    """The (model, inputs) that the user's function returns. Inputs are a tensor, a sequence or a keyword mapping."""

    def __init__(self, name: str) -> None:
        self.function, inputs = _build(name)
        if isinstance(self.function, torch.nn.Module):
            self.function.eval()
        self._by_keyword = isinstance(inputs, Mapping)
        if not isinstance(inputs, Mapping):
            values = list(inputs) if isinstance(inputs, (tuple, list)) else [inputs]
            inputs = zip(_positional_names(self.function, len(values)), values, strict=True)
        self._inputs: dict[str, Any] = dict(inputs)
        self._sources = dict.fromkeys(self._inputs, f"from {name}")
        self._replaced: set[str] = set()

    def call(self, function: Callable[..., Any]) -> Any:
        return function(**self._inputs) if self._by_keyword else function(*self._inputs.values())

    def set_batch_size(self, size: int) -> None:
        """Resizes axis 0 of the first tensor, and of every other tensor whose axis 0 has the same length."""
        batched = {name: x for name, x in self._inputs.items() if isinstance(x, torch.Tensor) and x.dim()}
        if not batched:
            raise ValueError("the model has no input with a batch axis")
        usual = len(next(iter(batched.values())))
        self._inputs |= {name: _repeated(x, [size, *x.shape[1:]]) for name, x in batched.items() if len(x) == usual}

    def replace_inputs(self, files: Sequence[str], shapes: Sequence[str]) -> None:
        """Applies the flags --input and --shape."""
        for argument in files:
            name, path = self._split(argument, "--input NAME=FILE.npy")
            self._replace(name, _read(path, name, self._inputs[name].dtype), f"from {path}")
        for argument in shapes:
            name, text = self._split(argument, "--shape NAME=1x128")
            if not re.fullmatch(r"([0-9]+([xX,][0-9]+)*)?", text):
                raise ValueError(f"'{text}' is not a shape such as 1x128")
            shape = [int(size) for size in re.findall("[0-9]+", text)]
            if shape != list(self._inputs[name].shape):
                self._replace(name, _repeated(self._inputs[name], shape), "made up")

    def describe_inputs(self) -> Iterator[str]:
        for name, value in self._inputs.items():
            if isinstance(value, torch.Tensor):
                yield f"{name}: {str(value.dtype).removeprefix('torch.')}{list(value.shape)}, {self._sources[name]}"

    def _split(self, argument: str, form: str) -> tuple[str, str]:
        name, equals, value = argument.partition("=")
        if not equals:
            raise ValueError(f"expected {form}, but got '{argument}'")
        tensors = [known for known, held in self._inputs.items() if isinstance(held, torch.Tensor)]
        if name not in tensors:
            raise ValueError(f"the model has no input '{name}'; its inputs are {', '.join(tensors) or 'none'}")
        return name, value

    def _replace(self, name: str, tensor: torch.Tensor, source: str) -> None:
        if name in self._replaced:
            raise ValueError(f"the input {name} is given twice")
        self._replaced.add(name)
        self._inputs[name] = tensor
        self._sources[name] = source


def _build(name: str) -> tuple[Callable[..., Any], Any]:
    file, _, function = (name, "", "") if name.endswith(".py") else name.rpartition(":")
    path = Path(file)
    if not function:
        raise ValueError(f"name a function that returns (model, inputs), as in {file}:build")
    if not path.is_file():
        raise ValueError(f"cannot read {file}: there is no such file")

    # As in a script, the file can import its neighbours. Dynamo looks a function's module up by name.
    sys.path.insert(0, str(path.resolve().parent))
    spec = importlib.util.spec_from_file_location("_fusee_model", path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    loader = spec.loader
    _run(file, lambda: loader.exec_module(module))
    if not callable(getattr(module, function, None)):
        known = [key for key, value in vars(module).items() if getattr(value, "__module__", None) == spec.name]
        raise ValueError(f"{file} has no function '{function}'; it has {', '.join(known) or 'none'}")

    result = _run(name, getattr(module, function))
    if not (isinstance(result, (tuple, list)) and len(result) == 2 and callable(result[0])):
        raise ValueError(f"{name} must return (model, inputs), but it returned a {type(result).__name__}")
    return result[0], result[1]


def _run(name: str, code: Callable[[], Any]) -> Any:
    try:
        return code()
    except Exception as error:
        own = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename != __file__]
        lines = traceback.format_list([frame for frame in own if not frame.filename.startswith("<frozen")])
        raise ValueError("".join([f"{name} failed:\n", *lines, *traceback.format_exception_only(error)])) from None


def _positional_names(function: Callable[..., Any], count: int) -> list[str]:
    """The parameters' names, and the position for an argument that has none."""
    try:
        parameters = inspect.signature(getattr(function, "forward", function)).parameters.values()
        names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    except (TypeError, ValueError):
        names = []
    return names[:count] + [str(position) for position in range(len(names), count)]


def _read(path: str, name: str, dtype: torch.dtype) -> torch.Tensor:
    import numpy

    try:
        with open(path, "rb") as file:
            array = numpy.lib.format.read_array(file, allow_pickle=False)
        tensor = torch.from_numpy(array.astype(array.dtype.newbyteorder("="), order="C"))
    except (OSError, ValueError, TypeError) as error:
        raise ValueError(f"cannot read {path}: {error}") from None
    stored = torch.float32 if dtype == torch.bfloat16 else dtype
    if tensor.dtype != stored:
        raise ValueError(f"{path} holds {tensor.dtype}, but the input {name} needs {stored}; convert it with astype")
    return tensor.to(dtype)


def _repeated(tensor: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    """Fills `shape` by repeating the tensor's own values, so that indices stay valid."""
    values = tensor.detach().flatten() if tensor.numel() else tensor.new_zeros(1)
    return values[torch.arange(math.prod(shape)) % len(values)].reshape(shape)
