"""Finds the changes that a recorded call made to Python's state. A replay would not repeat them."""

import torch

from fusee._jit.accesses import Accesses
from fusee._jit.state import WHOLE, Change
from fusee._recording.recorder import Recorder
from fusee._recording.refusal import CannotFollow, NeedsEager


def _is_tensor_state(change: Change) -> bool:
    """Whether an attribute or entry has got new tensors, as in a recurrent model. Dynamo compiles that well."""
    items = change.new if type(change.new) in (list, tuple) else [change.new]
    is_entry = type(change.subject) is dict and change.key is not WHOLE and "__builtins__" not in change.subject
    return is_entry and any(isinstance(item, torch.Tensor) and not vars(item) for item in items)


def _refusal_for(change: Change, accesses: Accesses) -> CannotFollow:
    name = accesses.cell_names.get(id(change.subject)) or accesses.state.name_of(change)
    line = accesses.lines.get((id(change.subject), change.key)) or accesses.lines.get((id(change.subject), WHOLE))
    if _is_tensor_state(change):
        return CannotFollow(f"rebinds {name}, which holds a tensor", line)
    return NeedsEager(f"changes {name}", line)


def first_effect(accesses: Accesses) -> CannotFollow | None:
    """A refusal for the call's changes, preferably one that needs eager. None if it left each place as it found it."""
    refusals = [_refusal_for(change, accesses) for change in accesses.state.changes()]
    return next((each for each in refusals if isinstance(each, NeedsEager)), refusals[0] if refusals else None)


def kept_tensor(accesses: Accesses, recorder: Recorder) -> CannotFollow | None:
    """A refusal if the state holds a tensor that the call created. An import can store one without the tracer seeing
    it."""
    inputs = set(recorder.tape.inputs)
    for tensor in accesses.state.tensors.values():
        if (slot := recorder.find(tensor)) and slot not in inputs:
            return NeedsEager("keeps the tensor that this line makes, beyond the call", slot.line)
    return None
