"""Checks on each call the placement of the inputs that a program writes: which inputs share a storage with them, and at
which offsets. Neither Dynamo's guards nor a jit signature cover that."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from fusee._recording.tape import Tape
from fusee._torch.internals import storage_address


@dataclass
class Writes:
    """The inputs that a graph writes."""

    places: set[int] = field(default_factory=set)  # Their positions among the graph's arguments.
    uses_offsets: bool = False  # Whether the graph addresses their memory by the offsets that it was traced with.


def where_placement_holds(
    compiled: Callable[..., Any], examples: Sequence[Any], writes: Writes, otherwise: Callable[..., Any]
) -> Callable[..., Any]:
    """Returns a function that calls `compiled` if its inputs are placed as the examples are, or if both they and the
    examples are free of overlap and offsets do not matter. For other inputs it calls `otherwise`."""
    places = [place for place, x in enumerate(examples) if _has_a_storage(x)]

    def placement_of(arguments: Sequence[Any], groups: list[list[int]]) -> list[dict[int, int]]:
        return [{place: arguments[place].storage_offset() for place in group} for group in groups]

    def are_disjoint(arguments: Sequence[Any], groups: list[list[int]]) -> bool:
        return not any(_overlaps_a_written_input(arguments, group, writes) for group in groups)

    traced_groups = _groups_of(examples, places, writes)
    traced = placement_of(examples, traced_groups)
    may_move = not writes.uses_offsets and are_disjoint(examples, traced_groups)

    def checked(*arguments: Any) -> Any:
        groups = _groups_of(arguments, places, writes)
        holds = placement_of(arguments, groups) == traced or (may_move and are_disjoint(arguments, groups))
        return (compiled if holds else otherwise)(*arguments)

    return checked


def placement_finder(tape: Tape) -> Callable[[Sequence[torch.Tensor]], Hashable] | None:
    """Returns a function that gives the placement of a tape's inputs, or None if the tape does not depend on that. The
    function gives None for inputs that share no written storage and whose offsets do not matter."""
    places = range(len(tape.inputs))
    # A recording may read the offset of an input that it does not write.
    relevant = {place for place in places if tape.uses_offsets or tape.inputs[place].memory.is_written}
    writes = Writes(relevant, tape.uses_offsets)

    def find(inputs: Sequence[torch.Tensor]) -> Hashable:
        if not writes.uses_offsets and len(set(map(storage_address, inputs))) == len(inputs):
            return None
        groups = _groups_of(inputs, places, writes)
        return tuple(tuple((place, *_position_of(inputs[place])) for place in group) for group in groups) or None

    return find if relevant else None


def _groups_of(arguments: Sequence[Any], places: Sequence[int], writes: Writes) -> list[list[int]]:
    """The positions of the inputs in each written storage that is shared, or whose offsets matter."""
    addresses = [storage_address(arguments[place]) for place in places]
    if not writes.uses_offsets and len(set(addresses)) == len(addresses):
        return []
    sharers = defaultdict(list)
    for place, address in zip(places, addresses, strict=True):
        sharers[address].append(place)
    written = (group for group in sharers.values() if not writes.places.isdisjoint(group))
    return [group for group in written if writes.uses_offsets or len(group) > 1]


def _position_of(x: torch.Tensor) -> tuple[Hashable, ...]:
    """Where a tensor lies in its storage. This includes the layout of its base, which AOTAutograd passes in place of
    the inputs that share that base."""
    base = None if x._base is None else (x._base.shape, x._base.stride(), x._base.dtype)
    return x.storage_offset(), x.untyped_storage().nbytes(), base


def _has_a_storage(x: Any) -> bool:
    return type(x) in (torch.Tensor, torch.nn.Parameter) and x.layout == torch.strided and not x.is_nested


def _overlaps_a_written_input(arguments: Sequence[Any], group: Sequence[int], writes: Writes) -> bool:
    """Whether a written input overlaps another. Each counts as all the bytes from its first element to its last."""
    end_of_all = end_of_written = 0
    for start, end, place in sorted(
        (*_span_of(arguments[place]), place) for place in group if arguments[place].numel()
    ):
        if start < (end_of_all if place in writes.places else end_of_written):
            return True
        end_of_all = max(end_of_all, end)
        if place in writes.places:
            end_of_written = max(end_of_written, end)
    return False


def _span_of(x: torch.Tensor) -> tuple[int, int]:
    start = int(x.storage_offset())
    last = start + sum((size - 1) * stride for size, stride in zip(x.shape, x.stride(), strict=True))
    return start * x.itemsize, (last + 1) * x.itemsize
