"""Model files and their sessions, called with NumPy arrays. Nothing here imports torch."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy.typing

from fusee import _arrays, _native, _options, _reports

Array = numpy.typing.NDArray[Any]


class InMemory(NamedTuple):
    onnx: bytes


class Model:
    """A loaded model file. It may be called from many threads at once, and releases the GIL."""

    def __init__(self, source: str | os.PathLike[str] | InMemory, options: dict[str, object]) -> None:
        copies: Counter[str] = Counter()
        is_path = not isinstance(source, InMemory)
        given = source.onnx if isinstance(source, InMemory) else os.fsencode(source)
        log = _native.CallLog(
            os.path.basename(os.fsdecode(given)) if is_path else "the model in memory", _native.BINDING
        )

        def on_compile(compilation: _native.Compilation, timeline: _native.Timeline) -> None:
            _reports.record([compilation], {}, timeline, copies, log=log)

        self._copies = copies
        self._log = log
        self._native = _native.LoadedModel(given, is_path, _options.parse(options), on_compile)
        self._inputs = _arrays.Inputs("model", (_arrays.describe(*port) for port in self._native.inputs), copies)
        self._optional = _arrays.Inputs(
            "model", (_arrays.describe(*port) for port in self._native.optional_inputs), copies
        )
        self._optional_indices = {port.name: index for index, port in enumerate(self._optional.ports)}
        self.inputs = self._inputs.ports
        self.optional_inputs = self._optional.ports
        self.outputs = tuple(self._native.outputs)

    def __call__(self, /, *arguments: Any, **keywords: Any) -> tuple[Array, ...]:
        """Takes the inputs in order or by name, and returns all the outputs in the file's order.

        An input that has a default is given by name.
        """
        end_call = self._log.begin()
        try:
            optional = {
                index: keywords.pop(name)
                for name in [*keywords]
                if (index := self._optional_indices.get(name)) is not None
            }
            arrays = self._inputs.arrays(arguments, keywords)
            arrays += map(self._optional.array, optional, optional.values())
            return tuple(self._native.run(arrays, [*optional], _arrays.allocate))
        finally:
            end_call()

    def __repr__(self) -> str:
        return f"<fusee model ({self._inputs}) -> ({', '.join(self.outputs)})>"

    def session(self, carry: Mapping[str, str] | None = None) -> "Session":
        """Starts a series of calls that share state.

        `carry` maps an input to the output whose values it takes in the next call. Without it, a decoder's cache is
        carried. The buffers that a .pt2 file updates always are.
        """
        if carry is not None and not (
            isinstance(carry, Mapping) and all(isinstance(name, str) for pair in carry.items() for name in pair)
        ):
            raise TypeError(f"carry must map the names of inputs to those of outputs, and is {carry!r}")
        return Session(self, _native.Session(self._native, None if carry is None else list(carry.items())))


class State(Mapping[str, Array]):
    """A session's state, by the names of its inputs. Reading and setting both copy."""

    def __init__(self, model: Model, native: _native.Session) -> None:
        self._model = model  # A native session needs its model's callbacks.
        self._native = native
        self._inputs = _arrays.Inputs("session", (model.inputs[i] for i in native.state_inputs), model._copies)
        self._indices = {port.name: index for index, port in enumerate(self._inputs.ports)}

    def __getitem__(self, name: str) -> Array:
        array: Array = self._native.read_state(self._indices[name], _arrays.allocate)[0]
        return array

    def __setitem__(self, name: str, values: Any) -> None:
        index = self._indices[name]
        self._native.write_state(index, self._inputs.array(index, values))

    def __contains__(self, name: object) -> bool:
        return name in self._indices

    def __iter__(self) -> Iterator[str]:
        return iter(self._indices)

    def __len__(self) -> int:
        return len(self._indices)

    def __repr__(self) -> str:
        return f"<fusee state ({self._inputs})>"

    def update(self, arrays: Mapping[str, Any]) -> None:
        for name, values in arrays.items():
            self[name] = values


class Session:
    """Calls of one model that share state. It serves one thread at a time, and releases the GIL."""

    def __init__(self, model: Model, native: _native.Session) -> None:
        self._model = model
        self._native = native
        self._inputs = _arrays.Inputs("session", (model.inputs[i] for i in native.inputs), model._copies)
        self._state = State(model, native)
        self.inputs = self._inputs.ports
        self.outputs = tuple(model.outputs[i] for i in native.outputs)

    @property
    def state(self) -> State:
        return self._state

    def __call__(self, /, *arguments: Any, **keywords: Any) -> tuple[Array, ...]:
        """Takes the inputs that are not carried, and returns the outputs that are not."""
        end_call = self._model._log.begin()
        try:
            return tuple(self._native.run(self._inputs.arrays(arguments, keywords), _arrays.allocate))
        finally:
            end_call()

    def __repr__(self) -> str:
        return f"<fusee session ({self._inputs}) -> ({', '.join(self.outputs)})>"

    def copy(self) -> "Session":
        """A session with the same state, which goes on by itself."""
        return Session(self._model, self._native.copy())

    __copy__ = copy

    def __deepcopy__(self, _: object) -> "Session":
        return self.copy()

    def reset(self) -> None:
        """Starts again, also after a call that failed."""
        self._native.reset()
