"""Finds what a recorded call has changed inside its arguments, so that a replay can make the same changes.

An *edit* gives new contents to a list or a dict. That covers an object's attributes, which are in a dict.
"""

import contextlib
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import torch

from fusee._torch import internals

# The list, the dict, or the tensor whose attributes change; its new items; and whether they replace all the old ones.
Edit: TypeAlias = tuple[Any, Any, bool]


def apply_edits(edits: Iterable[Edit]) -> None:
    for holder, items, is_whole in edits:
        container = _container_of(holder)
        if type(container) is list:
            container[:] = items
        else:
            if is_whole:
                container.clear()
            container.update(items)


def adds_tensors(edits: Sequence[Edit]) -> bool:
    return any(isinstance(leaf, torch.Tensor) for _, items, _ in edits for leaf in internals.tree_leaves(items))


class Snapshot:
    """The contents of a call's lists and dicts before it runs."""

    def __init__(self, objects: Sequence[Any], tensors: Sequence[torch.Tensor]) -> None:
        # A tensor's attributes are among the objects only if there are any.
        holders = [*(each for each in objects if type(each) in (list, dict)), *(x for x in tensors if not vars(x))]
        self._before = [(holder, _container_of(holder).copy()) for holder in holders]

    def edits(self) -> list[Edit]:
        return [edit for holder, old in self._before if (edit := _edit_from(old, holder))]

    def has_grown(self) -> bool:
        """Whether the call has replaced a tensor by a longer one, as a growing cache does."""
        for holder, old in self._before:
            new = _container_of(holder)
            pairs = zip(old, new, strict=False) if type(old) is list else ((old[key], new.get(key)) for key in old)
            if any(_is_longer(after, before) for before, after in pairs):
                return True
        return False

    @contextlib.contextmanager
    def restored(self) -> Iterator[None]:
        """Inside this context, the lists and dicts are as they were before the call."""
        changed = [(holder, old) for holder, old in self._before if _edit_from(old, holder)]
        after = [(holder, _container_of(holder).copy(), True) for holder, _ in changed]
        try:
            apply_edits((holder, old, True) for holder, old in changed)
            yield
        finally:
            apply_edits(after)


def _container_of(holder: Any) -> Any:
    return holder if type(holder) in (list, dict) else vars(holder)


def _edit_from(old: Any, holder: Any) -> Edit | None:
    new = _container_of(holder)
    keeps_the_old = len(new) >= len(old) and all(map(operator.is_, old, new))  # The items of a list, or a dict's keys.
    if not keeps_the_old or (type(new) is list and len(new) > len(old)):
        return holder, new.copy(), True
    if type(new) is list:
        return None
    changed = {key: value for key, value in new.items() if key not in old or old[key] is not value}
    return (holder, changed, False) if changed else None


def _is_longer(new: object, old: object) -> bool:
    if not (isinstance(new, torch.Tensor) and isinstance(old, torch.Tensor)) or new.is_nested or new.dim() != old.dim():
        return False
    return new.numel() > old.numel() > 0 and sum(map(operator.ne, new.shape, old.shape)) == 1
