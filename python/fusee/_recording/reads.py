"""Catches the ways in which Python reaches a tensor's values or memory without an op."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from types import FunctionType
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from fusee._recording.recorder import PLAIN_TYPES, Recorder
from fusee._recording.whole_ops import call_whole, stays_whole
from fusee._recording.wrappers import Unwrapper, only_wrapper_class
from fusee._torch import internals

_tensor: Any = Tensor
_OPS = (internals.OpOverload, internals.OpOverloadPacket)
_OVERRIDE: Any = object()  # Stands for any function that an argument overrides, other than a wrapper.
_REFUSED: dict[Any, str] = {
    _OVERRIDE: "uses a tensor subclass, or another object that overrides PyTorch's functions",
    **{
        getattr(Tensor, name): f"calls .{name}()"
        for name in ("numpy", "data_ptr", "untyped_storage", "storage", "apply_", "map_", "map2_", "share_memory_")
    },
    **dict.fromkeys((Tensor.__array__, Tensor.__dlpack__), "gives a tensor to another library"),
    **dict.fromkeys((Tensor.__repr__, Tensor.__format__), "prints a tensor"),
    **dict.fromkeys((Tensor.__reduce_ex__, Tensor.__deepcopy__), "pickles or deep-copies a tensor"),
    **dict.fromkeys((Tensor.backward, torch.autograd.backward), "accumulates gradients"),
    **dict.fromkeys((_tensor.grad.__get__, _tensor.grad.__set__), "uses .grad"),
    _tensor.data.__set__: "assigns to .data",
    internals.pack_padded_sequence: "packs a sequence",
    internals.pad_packed_sequence: "unpacks a sequence",
}
_READ_SELF = frozenset(
    {Tensor.tolist, Tensor.item, Tensor.__float__, Tensor.__int__, Tensor.__index__, Tensor.__complex__}
)
# These read the tensors inside a list of numbers.
_CONSTRUCTORS = frozenset(
    {torch.tensor, torch.as_tensor, torch.asarray, Tensor.new_tensor, Tensor.new}
    | {getattr(torch, f"sparse_{layout}_tensor") for layout in ("coo", "csr", "csc", "bsr", "bsc", "compressed")}
)
_INDEXING = frozenset({Tensor.__getitem__, Tensor.__setitem__})
_SPLITS = frozenset({torch.tensor_split, Tensor.tensor_split})
_RECURRENT = frozenset({torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu})
_NOTABLE = frozenset({*_REFUSED, *_READ_SELF, *_CONSTRUCTORS, *_INDEXING, *_SPLITS, *_RECURRENT, Tensor.storage_offset})


def _inside(items: Any) -> Iterator[Tensor]:
    """The tensors in the lists and tuples among `items`."""
    for item in items:
        if isinstance(item, (list, tuple)):
            yield from (each for each in item if isinstance(each, Tensor))
            yield from _inside(item)


def _read_by(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    """The arguments whose values a call of `function` may read without running an op."""
    if function in _READ_SELF:
        return [args[0]]
    if function in _CONSTRUCTORS:
        return list(_inside([*args, *kwargs.values()]))
    if function in _INDEXING:
        # A list of tensors is a tuple of indices, unless it is itself inside one.
        return list(_inside([*(args[1] if isinstance(args[1], (list, tuple)) else ()), *args[2:]]))
    if function in _SPLITS:
        return [*args[1:2], kwargs.get("tensor_indices_or_sections")]
    return [each for each in args[1:2] if isinstance(each, Tensor) and each.dtype == torch.int64]  # Batch sizes.


class ReadCatcher(TorchFunctionMode):
    """A function mode that tells the recorder about reads of tensor values, and refuses uses that cannot be
    replayed. It stays active inside Python functions, and inside the overrides of wrappers."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder
        self._unwrapper = Unwrapper(self)
        self._inside: object = None  # The function, or the class of wrappers, for which it was entered again.
        self._has_left = False

    def leave_early(self) -> bool:
        """Exits the mode during a run that will not be replayed. Returns False if that is not possible at this moment.

        Under a mode `has_torch_function` is true, so some modules take another path than in eager.
        """
        self._recorder.catch_up()
        if self._inside is None and internals.innermost_function_mode() is self:
            super().__exit__(None, None, None)  # type: ignore[no-untyped-call]
            self._has_left = True
        return self._has_left

    def __exit__(self, *error: Any) -> None:
        if not self._has_left:
            super().__exit__(*error)  # type: ignore[no-untyped-call]

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if types and not PLAIN_TYPES.issuperset(types):
            if not (cls := only_wrapper_class(types)):
                self._note(_OVERRIDE, args, kwargs)
            elif internals.may_subclasses_override() and not self._recorder.refusal:
                outer, self._inside = self._inside, cls
                try:
                    with self, self._unwrapper:
                        result = cls.__torch_function__(function, types, args, kwargs)
                finally:
                    self._inside = outer
                if result is not NotImplemented:
                    return result
                self._note(_OVERRIDE, args, kwargs)
        if isinstance(function, _OPS) and stays_whole(function, args, kwargs):
            return call_whole(function, args, kwargs)
        if function in _NOTABLE:
            self._note(function, args, kwargs)
        # A method in Python comes here again, under the same name, when it calls the native one.
        elif type(function) is FunctionType and function is not self._inside and not self._recorder.refusal:
            if not internals.can_redispatch():
                self._recorder.refuse("is first called under a profiler, which needs torch 2.13 or newer")
                return function(*args, **kwargs)
            outer, self._inside = self._inside, function
            try:
                with self:  # The function's body may read values too.
                    return internals.redispatch(function, types, args, kwargs)
            finally:
                self._inside = outer
        tape = self._recorder.tape
        start = len(tape.steps)
        result = function(*args, **kwargs)
        if tape.has_sizes_from_data:
            self._recorder.call_untraced(self._recorder.end_call, start, function, args, kwargs, result)
        return result

    def _note(self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        if function in _REFUSED:
            self._recorder.refuse(_REFUSED[function])
        elif function is Tensor.storage_offset:
            self._recorder.tape.uses_offsets = True
        else:
            for value in _read_by(function, args, kwargs):
                if isinstance(value, Tensor):
                    self._recorder.read(value)


internals.hide_from_dynamo(ReadCatcher.__torch_function__)
internals.hide_from_dynamo(ReadCatcher.leave_early)
