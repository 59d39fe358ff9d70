"""The last checks on a recorded call that has left Python's state as it was. Each raises a refusal if a replay would be
wrong, or would never be used."""

import operator
from collections.abc import Sequence
from typing import Any

import torch

from fusee._jit.accesses import Accesses
from fusee._jit.counters import Counter
from fusee._jit.edits import Edit, Snapshot, apply_edits
from fusee._jit.signature import Call, reader
from fusee._jit.variant import Variant
from fusee._recording.recorder import Recorder, described, is_plain
from fusee._recording.refusal import CannotFollow, NeedsEager
from fusee._recording.results import Builder, take_apart, take_apart_with_edits

_MOST_PINNED = 4  # The recordings of one signature that each hold for a single value of a counter.


def check_arguments(call: Call, accesses: Accesses, snapshot: Snapshot, edits: Sequence[Edit]) -> None:
    """Raises unless the edits are all that has changed in the call's signature, and are worth replaying."""
    with snapshot.restored():
        again = Call.read(call.args, call.kwargs, call.counter_names)
    if again.key != call.key or not all(map(operator.is_, again.tensors + again.objects, call.tensors + call.objects)):
        raise CannotFollow("changes a container or the shape of a tensor that it is given, or a mode of PyTorch")
    if any(accesses.is_old(holder) for holder, _, _ in edits):
        raise NeedsEager("changes an argument that it also reaches through its state")
    if snapshot.has_grown():
        raise CannotFollow("makes a tensor inside its arguments longer, so each call has a new shape")


def check_counters(counters: Sequence[Counter], earlier: Sequence[Variant]) -> None:
    """Raises if a signature keeps coming with new values of a counter, and each needs a recording of its own."""
    pinned = [tuple(each for each in counters if each.step is None)]
    pinned += [tuple(each for each in variant.counters if each.step is None) for variant in earlier]
    if pinned[0] and len(set(pinned)) > _MOST_PINNED:
        names = ", ".join(sorted({each.name for each in pinned[0]}))
        raise CannotFollow(f"computes with an attribute of its arguments that keeps changing ({names})")


def finish_recording(
    call: Call, accesses: Accesses, recorder: Recorder, result: object, edits: list[Edit], counters: Sequence[Counter]
) -> tuple[list[torch.Tensor], Builder]:
    """Returns the tape's inputs other than the arguments, and the builder that a Variant takes. Raises if a replay
    would be wrong."""
    state, tape = accesses.state, recorder.tape
    if recorder.refusal:
        raise recorder.refusal
    given = call.objects + call.tensors
    if edits:
        outputs, build_edits, build_result = take_apart_with_edits(result, edits, state.objects, given)
        build = _editing_first(build_edits, counters, build_result)
    else:
        outputs, build = take_apart(result, state.objects, given)
    for wrapper in state.wrappers():
        if reader.layout(wrapper) is None:
            raise CannotFollow(f"uses {described(wrapper)}, whose layout cannot be watched")
    for output in outputs:
        if not is_plain(output):
            raise CannotFollow(f"returns {described(output)}")
        if not recorder.find(output) and id(output) not in state.tensors:
            raise NeedsEager("returns a tensor that no op of this thread has made")
    held = recorder.finish(outputs)
    inputs = list(zip(call.tensors + held, tape.inputs, strict=True))
    made = [x for x in outputs if id(x) not in state.tensors]
    if (
        (torch.is_grad_enabled() and any(x.requires_grad for x in outputs))
        or any(x.grad_fn or (x.requires_grad and x._base is None) for x in made)
        or any(x.grad_fn and slot.memory.is_written for x, slot in inputs)
    ):
        raise CannotFollow("needs a gradient; for inference, call it under torch.no_grad()")
    if accesses.reads_buffers and any(slot.memory.is_written for slot in tape.inputs):
        raise NeedsEager("reads an array and writes a tensor, which may share their memory")
    for x, slot in inputs:
        if slot.line and id(x) not in state.tensors:
            raise NeedsEager("uses a tensor from a place that cannot be watched for a new one", slot.line)
    return held, build


def _editing_first(build_edits: Builder, counters: Sequence[Counter], build_result: Builder) -> Builder:
    steps = [(each.place, each.name, each.step) for each in counters if each.step is not None]

    def edit_and_build(values: Sequence[Any]) -> Any:
        values = [*values, {}]
        stepped = [(values[place], name, values[place][name] + step) for place, name, step in steps]
        apply_edits(build_edits(values))
        for attributes, name, value in stepped:  # An edit has left the value that the recording had.
            attributes[name] = value
        return build_result(values)

    return edit_and_build
