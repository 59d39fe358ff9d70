"""Which inputs of a graph are weights that may be folded and packed."""

from collections.abc import Sequence, Set
from typing import Any

import torch
from torch import fx

from fusee._torch import internals


class Freezable:
    """Finds the inputs that may be frozen. It does not keep Dynamo's example inputs alive."""

    def __init__(self, example_inputs: Sequence[Any]) -> None:
        # A reload of the weights is detected by their version counters. Inference tensors have none, and a write to a
        # subclass need not reach the counters of the tensors that it wraps.
        self._needs_gradient = {
            position: value.requires_grad
            for position, value in enumerate(example_inputs)
            if type(value) in (torch.Tensor, torch.nn.Parameter) and not value.is_inference()
        }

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
            if not isinstance(origin, internals.PlainAOTInput) or origin.idx not in self._needs_gradient:
                continue
            written = use.mutates_data or use.mutates_metadata
            differentiated = training and self._needs_gradient[origin.idx]
            if not written and not differentiated and _has_fixed_layout(node.meta["val"]):
                frozen.add(node)
        return frozen


def _has_fixed_layout(tensor: torch.Tensor) -> bool:
    return tensor.layout == torch.strided and all(isinstance(size, int) for size in (*tensor.shape, *tensor.stride()))
