"""Judges what a recorded call has done to Python's state, which no replay will do again."""

from collections.abc import Iterator, Sequence

import torch

from fusee._recorder import Recorder
from fusee._refusal import CannotFollow, line_that_stores, line_that_uses
from fusee._state import ABSENT, Change, State
from fusee._tape import Variation


class SetUp(CannotFollow):
    """It may happen only once, as when a table is filled on first use."""


def _tensors_in(value: object, depth: int = 3) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif depth and isinstance(value, (list, tuple, dict)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _tensors_in(item, depth - 1)


def harmless_changes(state: State, recorder: Recorder, outputs: Sequence[torch.Tensor]) -> list[Change]:
    """Those to logs, and to counters that no code of the user's reads. For any other it raises."""
    changes = list(state.changes())
    set_up = None
    for change in changes:
        name = state.name_of(change)
        old, new = list(_tensors_in(change.old)), list(_tensors_in(change.new))
        slots = [slot for tensor in new if (slot := recorder.find(tensor))]
        line = line_that_stores(name, state.codes) or next((slot.line for slot in slots), None)
        if not set(map(id, old)) <= set(map(id, new)) or any(s.memory.variation == Variation.EVERY_CALL for s in slots):
            raise CannotFollow(f"rebinds {name}, which holds a tensor", line)
        if new or change.old is ABSENT or isinstance(change.old, (bool, type(None))):
            set_up = SetUp(f"sets {name} on every call", line)
        elif not isinstance(change.container, list) and (use := line_that_uses(name, state.codes)):
            set_up = SetUp(f"changes {name} on every call, and uses it", use)
    for slot in recorder.survivors(outputs):
        reason = "keeps the tensor that this line makes, beyond the call"
        if slot.memory.variation == Variation.EVERY_CALL:
            raise CannotFollow(reason, slot.line)
        set_up = set_up or SetUp(reason, slot.line)
    if set_up:
        raise set_up
    return changes
