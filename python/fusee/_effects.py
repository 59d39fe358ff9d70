"""Judges what a recorded call has done to Python's state, which no replay would do again."""

import torch

from fusee._accesses import Accesses
from fusee._recorder import Recorder
from fusee._refusal import CannotFollow, NeedsEager
from fusee._state import WHOLE, Change


def _holds_tensors(value: object) -> bool:
    items = value if isinstance(value, (list, tuple)) else [value]
    return any(isinstance(item, torch.Tensor) for item in items)


def _refusal_for(change: Change, accesses: Accesses) -> CannotFollow:
    name = accesses.cell_names.get(id(change.subject)) or accesses.state.name_of(change)
    line = accesses.lines.get((id(change.subject), change.key)) or accesses.lines.get((id(change.subject), WHOLE))
    if change.key is not WHOLE and _holds_tensors(change.new):  # As a recurrent model does. Dynamo compiles that.
        return CannotFollow(f"rebinds {name}, which holds a tensor", line)
    return NeedsEager(f"changes {name}", line)


def first_effect(accesses: Accesses) -> CannotFollow | None:
    """A call that leaves each place as it found it has none."""
    refusals = [_refusal_for(change, accesses) for change in accesses.state.changes()]
    return next((each for each in refusals if isinstance(each, NeedsEager)), refusals[0] if refusals else None)


def kept_tensor(accesses: Accesses, recorder: Recorder) -> CannotFollow | None:
    """A tensor of the call can reach the state unseen, through an import."""
    inputs = set(recorder.tape.inputs)
    for tensor in accesses.state.tensors.values():
        if (slot := recorder.find(tensor)) and slot not in inputs:
            return NeedsEager("keeps the tensor that this line makes, beyond the call", slot.line)
    return None
