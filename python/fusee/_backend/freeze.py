"""Which inputs of a graph are weights that may be folded and packed."""

from collections.abc import Callable, Sequence, Set
from typing import Any

import torch
from torch import fx

from fusee._backend.wrapper_writes import counts_writes, pass_on_writes, plain_tensors_in, wrappers_in
from fusee._recording.recorder import PLAIN_TYPES
from fusee._torch import internals


class Freezable:
    """Finds the inputs that may be frozen. It does not keep Dynamo's example inputs alive."""

    def __init__(self, example_inputs: Sequence[Any]) -> None:
        self._needs_gradient = {
            position: value.requires_grad for position, value in enumerate(example_inputs) if _has_versions(value)
        }
        self._frozen_wrappers: set[int] = set()  # Their positions.
        self._has_nested_wrappers = any(len(list(wrappers_in(value))) > 1 for value in example_inputs)

    def static_places(self, module: fx.GraphModule) -> Set[int]:
        """The positions of the weights and buffers in Dynamo's own graph, which must neither write nor differentiate
        any."""
        placeholders = module.graph.find_nodes(op="placeholder")
        marks = {place: placeholders[place].meta.get("tensor_dict", {}) for place in self._needs_gradient}
        return {place for place, mark in marks.items() if mark.get(internals.STATIC_INPUT_MARK)}

    def inputs(self, module: fx.GraphModule, *, training: bool) -> Set[fx.Node]:
        """The static inputs that an inference or forward graph neither writes nor differentiates."""
        if not self._needs_gradient:
            return frozenset()
        placeholders = module.graph.find_nodes(op="placeholder")
        frozen = set()
        for place, use in internals.static_inputs():
            node = placeholders[place]
            origin = node.meta.get("desc")
            is_wrapped = isinstance(origin, internals.WrappedAOTInput)
            while isinstance(origin, internals.WrappedAOTInput):
                origin = origin.base
            if not isinstance(origin, internals.PlainAOTInput) or origin.idx not in self._needs_gradient:
                continue
            written = use.mutates_data or use.mutates_metadata
            differentiated = training and self._needs_gradient[origin.idx]
            if not written and not differentiated and _has_fixed_layout(node.meta["val"]):
                frozen.add(node)
                if is_wrapped:
                    self._frozen_wrappers.add(origin.idx)
        return frozen

    def seeing_writes_to_wrappers(self, compiled: Callable[..., Any]) -> Callable[..., Any]:
        """Makes a compiled graph notice writes to the wrapper subclasses whose tensors `inputs` has frozen."""
        places, are_nested = sorted(self._frozen_wrappers), self._has_nested_wrappers

        def run(*arguments: Any) -> Any:
            wrappers = [arguments[place] for place in places]
            pass_on_writes([each for outer in wrappers for each in wrappers_in(outer)] if are_nested else wrappers)
            return compiled(*arguments)

        return run if places else compiled


def _has_versions(value: Any) -> bool:
    """A reload of the weights is detected by their version counters. Inference tensors have none."""
    parts = plain_tensors_in(value) if counts_writes(value) else [value]
    return all(type(part) in PLAIN_TYPES and not part.is_inference() for part in parts)


def _has_fixed_layout(tensor: torch.Tensor) -> bool:
    return tensor.layout == torch.strided and all(isinstance(size, int) for size in (*tensor.shape, *tensor.stride()))
