"""Checks on each call how the inputs that a traced graph writes lie in memory, which Dynamo does not guard."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from fusee._tape import storage_address


@dataclass
class Writes:
    places: set[int] = field(default_factory=set)  # Of the written inputs, among the graph's arguments.
    uses_offsets: bool = False  # Whether the graph addresses their memory by the offsets that it was traced with.


def where_placement_holds(
    compiled: Callable[..., Any], examples: Sequence[Any], writes: Writes, otherwise: Callable[..., Any]
) -> Callable[..., Any]:
    """Calls `compiled` for inputs that lie as the examples do, or that lie apart if the examples do too."""
    places = [place for place, x in enumerate(examples) if _has_a_storage(x)]

    def groups_of(arguments: Sequence[Any]) -> list[list[int]]:
        """For each written storage that matters, the places of the inputs in it."""
        addresses = [storage_address(arguments[place]) for place in places]
        if not writes.uses_offsets and len(set(addresses)) == len(addresses):
            return []
        sharers = defaultdict(list)
        for place, address in zip(places, addresses, strict=True):
            sharers[address].append(place)
        written = (group for group in sharers.values() if not writes.places.isdisjoint(group))
        return [group for group in written if writes.uses_offsets or len(group) > 1]

    def placement_of(arguments: Sequence[Any], groups: list[list[int]]) -> list[dict[int, int]]:
        return [{place: arguments[place].storage_offset() for place in group} for group in groups]

    def lie_apart(arguments: Sequence[Any], groups: list[list[int]]) -> bool:
        return not any(_reaches_a_written_one(arguments, group, writes) for group in groups)

    traced = placement_of(examples, groups_of(examples))
    may_move = not writes.uses_offsets and lie_apart(examples, groups_of(examples))

    def checked(*arguments: Any) -> Any:
        groups = groups_of(arguments)
        holds = placement_of(arguments, groups) == traced or (may_move and lie_apart(arguments, groups))
        return (compiled if holds else otherwise)(*arguments)

    return checked


def _has_a_storage(x: Any) -> bool:
    return type(x) in (torch.Tensor, torch.nn.Parameter) and x.layout == torch.strided and not x.is_nested


def _reaches_a_written_one(arguments: Sequence[Any], group: Sequence[int], writes: Writes) -> bool:
    """Whether the bytes from one input's first element to its last meet those of another, which is written."""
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
