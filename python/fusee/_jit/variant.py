"""One recording of a jitted function, and its replay."""

import contextlib
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import torch

from fusee._backend.assemble import BoxedFunction
from fusee._backend.placement import placement_finder
from fusee._jit.counters import Counter
from fusee._recording import guards
from fusee._recording.results import Builder
from fusee._recording.tape import Tape
from fusee._torch import internals

MISSED = object()


class Variant:
    def __init__(
        self,
        tape: Tape,
        program: BoxedFunction,
        held: list[Any],
        build: Builder,
        placement: Hashable,
        counters: Sequence[Counter],
    ) -> None:
        """`held` is what the program takes after the call's own tensors: weights, constants and integers. `build` takes
        the call's objects, its tensors and the program's results. It edits the arguments, and returns the result. The
        gradient and autocast modes must be those of the recorded call."""
        self.program = program
        self.held = held
        self._held_tensors = [x for x in held if isinstance(x, torch.Tensor)]
        self.build = build
        self.reads = tuple(tape.reads)
        self.counters = counters
        self._placement = placement
        self._find_placement = placement_finder(tape)
        self._is_random = tape.is_random
        self._has_modes = torch.is_grad_enabled() or torch.is_autocast_enabled("cpu")
        # With gradients on, the recording is valid only while none of these tensors requires a gradient.
        self._held_without_gradient = [x for x in self._held_tensors if not x.requires_grad and torch.is_grad_enabled()]
        self.is_unconditional = not (self.reads or self._find_placement or self._has_modes or counters)

    def applies(self, tensors: list[torch.Tensor], objects: list[Any]) -> bool:
        for place, name, least, most, _ in self.counters:
            if not least <= objects[place][name] <= most:
                return False
        if self._find_placement and self._find_placement(tensors + self._held_tensors) != self._placement:
            return False
        return not any(x.requires_grad for x in self._held_without_gradient)

    def replay(self, tensors: list[torch.Tensor], objects: list[Any]) -> object:
        """Raises a Miss, with nothing changed, if Python would now read another value."""
        generator = torch.get_rng_state() if self._is_random and self.reads else None
        outer, guards.replay.reads = guards.replay.reads, self.reads
        try:
            with contextlib.ExitStack() as modes:
                if self._has_modes:
                    modes.enter_context(torch.no_grad())
                    modes.enter_context(internals.without_autocast())
                outputs = self.program(tensors + self.held)
                return self.build([*objects, *tensors, *outputs])
        except guards.Miss:
            if generator is not None:
                torch.set_rng_state(generator)
            raise
        finally:
            guards.replay.reads = outer


def replay_any(variants: Iterable[Variant], tensors: list[torch.Tensor], objects: list[Any]) -> object:
    """Returns the result of the first variant whose guards hold, or MISSED. A failed guard reveals the values read so
    far, which rules out each variant that recorded others."""
    known: tuple[str, ...] = ()
    for variant in variants:
        if variant.reads[: len(known)] == known and variant.applies(tensors, objects):
            try:
                return variant.replay(tensors, objects)
            except guards.Miss as miss:
                known = (*variant.reads[: miss.number], miss.value)
    return MISSED
