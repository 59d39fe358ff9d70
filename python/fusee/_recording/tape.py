"""The tape: the ops of one real run, with a `Slot` in place of each tensor."""

import enum
import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import torch

from fusee._recording.refusal import Line
from fusee._torch.internals import OpOverload

Numbers: TypeAlias = tuple[int, ...]


class Variation(enum.IntEnum):
    """What may change a tensor's values between calls of one signature."""

    NOTHING = 0
    STATE = 1
    EVERY_CALL = 2


class Layout(NamedTuple):
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int


@dataclass(eq=False, slots=True)
class Memory:
    """One storage, which all views of a tensor share."""

    address: int  # Identifies the storage. Once that is freed, another may get the same address.
    variation: Variation
    is_input: bool = False
    is_foreign: bool = False  # Owned by NumPy or another library.
    is_blank: bool = False  # Uninitialised: no recorded op has written it.
    is_written: bool = False


@dataclass(eq=False, slots=True)
class Slot:
    """One tensor, through all the writes to it."""

    number: int
    memory: Memory
    layout: Layout
    # The line that made the tensor, or first used a weight. Arguments and constants have none.
    line: Line | None = None
    has_size_from_data: bool = False  # If so, the layout is only that of the recording.


@dataclass(frozen=True)
class WholeCall:
    """One of PyTorch's functions with its arguments, apart from the tensors and integers, which a call passes."""

    function: Callable[..., Any]
    form: str  # The text of `arguments`, which may not be hashable.
    arguments: Any = field(compare=False)

    @classmethod
    def of(
        cls, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple["WholeCall", list[Any]]:
        """Also returns the tensors and integers."""
        values: list[Any] = []

        def take(leaf: Any) -> Any:
            if not isinstance(leaf, torch.Tensor) and type(leaf) is not int:
                return leaf
            values.append(leaf)
            return _Passed(len(values) - 1)

        arguments = _map_leaves(take, (tuple(args), tuple(kwargs.items())))
        return cls(function, repr(arguments), arguments), values

    @property
    def name(self) -> str:
        """For a property, such as `shape`, the function is its descriptor's `__get__`."""
        owner = getattr(self.function, "__self__", None)
        return str(getattr(owner if self.function.__name__ == "__get__" else self.function, "__name__", ""))

    def filled(self, values: Sequence[Any]) -> tuple[Sequence[Any], dict[str, Any]]:
        """The args and kwargs, with these tensors and integers."""
        args, keywords = _map_leaves(lambda leaf: values[leaf.place] if type(leaf) is _Passed else leaf, self.arguments)
        return args, dict(keywords)

    def __call__(self, *values: Any) -> Any:
        args, kwargs = self.filled(values)
        return self.function(*args, **kwargs)


@dataclass(frozen=True)
class _Passed:
    place: int


def _map_leaves(change: Callable[[Any], Any], tree: Any) -> Any:
    if isinstance(tree, (list, tuple)):
        items = [_map_leaves(change, item) for item in tree]
        return items if isinstance(tree, list) else tuple(items)
    if type(tree) is slice:
        return slice(*_map_leaves(change, (tree.start, tree.stop, tree.step)))
    return change(tree)


@dataclass(slots=True)
class Step:
    op: Any  # An OpOverload, or a WholeCall.
    args: list[Any]  # With a Slot for each tensor.
    kwargs: dict[str, Any]
    operands: list[Slot]
    written: list[Slot]
    results: Slot | list[Slot | None] | None
    module: str
    counts: bool = False  # Whether the op's result has a size that it finds in data.


@dataclass
class Tape:
    inputs: list[Slot] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    outputs: list[Slot] = field(default_factory=list)
    reads: list[str] = field(default_factory=list)  # The values that Python read.
    last_read: Line | None = None
    is_random: bool = False
    has_sizes_from_data: bool = False
    uses_strides: bool = False  # Whether an op addresses memory, as as_strided does.
    uses_offsets: bool = False  # Whether it matters where an input lies in its memory.


@functools.cache
def _may_be_symbolic(op: OpOverload) -> dict[int | str, bool]:
    """For each parameter, by position and by name: whether it takes a SymInt where it takes an int."""
    found: dict[int | str, bool] = {}
    for position, parameter in enumerate(op._schema.arguments):
        kind = parameter.real_type
        while isinstance(kind, (torch.OptionalType, torch.ListType)):
            kind = kind.getElementType()
        found[position] = found[parameter.name] = isinstance(
            kind, (torch.SymIntType, torch.NumberType, torch.TensorType)
        )
    return found


def map_arguments(
    step: Step, on_slot: Callable[[Slot], Any], on_number: Callable[[int], Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """A step's args and kwargs, with `on_slot` applied to each tensor and `on_number` to each int that could be
    symbolic."""

    def convert(argument: Any, symbolic: bool) -> Any:
        kind = type(argument)
        if kind is Slot:
            return on_slot(argument)
        if kind is list:
            return [convert(item, symbolic) for item in argument]
        return on_number(argument) if symbolic and kind is int else argument

    if type(step.op) is WholeCall:
        return tuple([convert(argument, True) for argument in step.args]), {}
    symbolic = _may_be_symbolic(step.op)
    args = tuple([convert(argument, symbolic[i]) for i, argument in enumerate(step.args)])
    return args, {name: convert(argument, symbolic[name]) for name, argument in step.kwargs.items()}


def structure_and_numbers(tape: Tape) -> tuple[Hashable, Numbers]:
    """Splits a tape into its structure and its numbers. Tapes with the same structure can share a symbolic program.

    The numbers are the sizes and strides of each input, and then the steps' integers that could be symbolic. The
    structure is all the rest. It includes which sizes are 0 or 1, since those broadcast and vanish.
    """
    numbers: list[int] = []
    structure: list[Hashable] = [tuple(slot.number for slot in tape.outputs)]
    for slot in tape.inputs:
        dtype, shape, strides, _ = slot.layout
        structure.append((slot.number, dtype, *(min(size, 2) for size in shape)))
        numbers += shape + strides

    def taken(number: int) -> object:
        numbers.append(number)
        return ...

    for step in tape.steps:
        arguments = map_arguments(step, lambda slot: (slot.number,), taken)
        results = step.results if isinstance(step.results, list) else [step.results]
        # An op's dtype can follow from PyTorch's default, which is not among its arguments.
        structure.append((step.op, repr(arguments), *(slot and slot.layout.dtype for slot in results)))
    return tuple(structure), tuple(numbers)
