"""Follows the tensors whose sizes come from data, such as `x[mask]`, through a recording.

An op's arguments cannot be trusted where such a size is near: PyTorch's own C++ turns `flatten()` into a view with the
size that it finds. So the tape gets the whole call of PyTorch's function in place of its ops, and that call is traced
with symbolic sizes when the tape is compiled. Each such call is also tried here on tensors that have only symbolic
shapes. If it gives a size to Python, or needs a size's value, no replay could be right for other data.
"""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from fusee._recording import guards
from fusee._recording.refusal import CannotFollow, NeedsEager
from fusee._recording.size_of_one import may_be_view, may_squeeze_more
from fusee._recording.tape import Memory, Slot, Step, WholeCall
from fusee._torch import internals

_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


class DataSizes:
    def __init__(self, slot_of: Callable[[torch.Tensor], Slot], find: Callable[[torch.Tensor], Slot | None]) -> None:
        self._slot_of = slot_of
        self._find = find
        self._shapes = ShapeEnv()
        self._mode = internals.FakeTensorMode(shape_env=self._shapes)
        self._examples: dict[Slot, torch.Tensor] = {}
        self._possible_views: set[Memory] = set()  # Each is shared with another if a size turns out to be 1.

    def joined(
        self,
        steps: list[Step],
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        result: Any,
    ) -> list[Step]:
        """What the tape keeps of a call that has given `result`, by these steps. Raises if it cannot be replayed."""
        call, values = WholeCall.of(function, args, kwargs)
        slots = [self._find(x) for x in values if isinstance(x, torch.Tensor)]
        if not any(step.counts for step in steps) and not any(slot and slot.has_size_from_data for slot in slots):
            return steps
        refusal = CannotFollow(f"needs the value of a size that depends on data, for {call.name}")
        if any(step.op is guards.MARKER for step in steps):
            raise refusal
        if internals.is_any_autocast_enabled():
            raise CannotFollow("has a size that depends on data, under autocast")
        arguments = [self._slot_of(x) if isinstance(x, torch.Tensor) else x for x in values]
        operands = [each for each in arguments if isinstance(each, Slot)]
        examples = [self._example(each) if isinstance(each, Slot) else each for each in arguments]
        try:
            with self._tracing():
                traced = call(*examples)
        except Exception as error:  # PyTorch raises many kinds for this.
            raise refusal from error
        # PyTorch takes two such sizes to be equal wherever that lets it go on.
        has_assumed = any(self._shapes.deferred_runtime_asserts.values()) or self._shapes.replacements
        results, traced_results = _as_list(result), _as_list(traced)
        if has_assumed or len(results) != len(traced_results):
            raise refusal
        # torch.compile would make the same assumption.
        if may_squeeze_more(call.name, *call.filled(examples)):
            raise NeedsEager("squeezes an axis whose size depends on data")

        found: list[Slot | None] = []
        for real, example in zip(results, traced_results, strict=True):
            if not isinstance(real, torch.Tensor):
                if isinstance(example, _SYMBOLIC) or type(real) is not type(example) or real != example:
                    raise refusal
                found.append(None)
                continue
            if real.dtype != example.dtype:
                raise NeedsEager(f"calls {call.name}, which this release of torch traces with another dtype")
            slot = self._find(real)
            if slot is None or (slot in operands) != any(example is each for each in examples):
                raise refusal
            slot.has_size_from_data = example._has_symbolic_sizes_strides
            self._examples[slot] = example
            if may_be_view(call.name, examples[0], example):
                self._possible_views |= {operands[0].memory, slot.memory}
            found.append(slot)
        if not steps:
            return []
        written = [slot for step in steps for slot in step.written if slot in operands]
        if any(slot.memory in self._possible_views for slot in written):
            raise NeedsEager("writes a tensor that is a copy or a view, depending on a size from data")
        kept = found if isinstance(result, (list, tuple)) else found[0]
        return [Step(call, arguments, {}, operands, written, kept, steps[0].module)]

    @contextlib.contextmanager
    def _tracing(self) -> Iterator[None]:
        with (
            torch.inference_mode(False),
            torch.no_grad(),
            self._mode,
            internals.enable_python_dispatcher(),
            self._shapes.ignore_fresh_unbacked_symbols(),
        ):
            yield

    def _example(self, slot: Slot) -> torch.Tensor:
        """PyTorch gives the same size for the same mask, so a mask that may have changed needs a new example."""
        if slot not in self._examples or (slot.memory.is_written and not slot.has_size_from_data):
            dtype, shape, strides, _ = slot.layout
            with self._tracing():
                self._examples[slot] = torch.empty_strided(shape, strides, dtype=dtype, device="cpu")
        return self._examples[slot]


def _as_list(result: Any) -> list[Any]:
    return list(result) if isinstance(result, (list, tuple)) else [result]
