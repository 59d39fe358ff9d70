"""Decides what passes between PyTorch and the regions, and in which memory."""

import functools
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import fx

from fusee._backend.copies import Copier
from fusee._backend.partition import Partition
from fusee._backend.sizes import Computed
from fusee._recording.op_facts import is_view
from fusee._torch.internals import OpOverload

_COPY = torch.ops.aten.copy_.default
SAVED_LAYOUT = "fusee_saved_layout"  # A key of a node's meta.


@dataclass
class SavedLayout:
    """The memory order of a saved tensor that only the backward graph reads. Compiling the forward graph sets it, if
    the compiler is free to choose the order."""

    order: list[int] = field(default_factory=list)  # The axes, from outermost to innermost.


class Dataflow:
    """Finds, from the outputs backwards, what PyTorch needs and what enters and leaves each region."""

    def __init__(self, parts: Partition, outputs: Any, copier: Copier) -> None:
        self.needed: Counter[fx.Node] = Counter()  # The nodes that must be computed, with their use counts.
        # By region. A region whose results are all unused has no entry.
        self.arguments: dict[int, list[fx.Node | Computed]] = {}
        self.results: dict[int, list[fx.Node]] = defaultdict(list)
        self.restrided: dict[fx.Node, Computed] = {}  # Results with strides that no kernel writes.
        self.stage_count = 1 + max([0, *parts.regions, *parts.stages])
        self._parts = parts
        self._copier = copier

        self.results.update({index: [] for index, region in parts.regions.items() if region.has_assertions})
        fx.node.map_arg(outputs, self._need)
        for index in reversed(range(self.stage_count)):
            if index in self.results:
                self._close_region(index)
            for node in reversed(parts.stages[index]):
                if node in parts.required:
                    self._need(node)
                if node in self.needed:
                    for operand in [parts.replaced[node]] if node in parts.replaced else node.all_input_nodes:
                        self._need(operand)
        if parts.library_ops:
            self._ask_for_early_overwrites()
        else:
            self._ask_for_overwrites()

    def needs_pytorch(self) -> bool:
        native = self._parts.region_of
        return bool(self.restrided) or any(node.op != "placeholder" and node not in native for node in self.needed)

    def _need(self, value: Any) -> None:
        if isinstance(value, Computed):
            for operand in value.operands:
                self._need(operand)
        elif isinstance(value, fx.Node):
            self.needed[value] += 1
            if self.needed[value] == 1 and value in self._parts.region_of:
                self.results[self._parts.region_of[value]].append(value)

    def _close_region(self, index: int) -> None:
        region = self._parts.regions[index]
        saved = {node: node.meta.get(SAVED_LAYOUT) for node in self.results[index] if self.needed[node] == 1}
        for node in self.results[index]:
            tensor = node.meta["val"]
            offset = tensor.storage_offset()
            if saved.get(node):
                region.export_freely(node)
            elif not region.export(node) or not (isinstance(offset, int) and offset == 0):
                value_of = functools.partial(self._parts.sources.value_of, stage=index)
                strides = Computed(_as_tuple, tuple(map(value_of, tensor.stride())))
                copy = functools.partial(self._copier.copy_output, node.name)
                self.restrided[node] = Computed(copy, (node, strides, value_of(offset)))
                self._need(self.restrided[node])
        self.arguments[index] = region.finish()
        for node, order in zip(self.results[index], region.builder.output_orders(), strict=True):
            if layout := saved.get(node):
                layout.order = order
        for argument in self.arguments[index]:
            self._need(argument)

    def _ask_for_overwrites(self) -> None:
        """Asks the last region to write the changed inputs in place.

        A graph ends by copying new values into the inputs that it changes. The region may write them there itself if
        PyTorch then does nothing else that can fail, and has no other use for the old or the new values.
        """
        last = max(self.arguments, default=0)
        stages = range(last + 1, self.stage_count)
        later = [node for index in stages for node in self._parts.stages[index] if node in self._parts.required]
        if not self.arguments or any(node.target is not _COPY for node in later):
            return
        outputs = {node: i for i, node in enumerate(self.results[last])}
        in_regions = Counter(argument for arguments in self.arguments.values() for argument in arguments)
        for write in later:
            target, value = write.all_input_nodes[0], write.all_input_nodes[-1]
            only_written = target.op == "placeholder" and self.needed[target] == 1 + in_regions[target]
            if only_written and value in outputs and self.needed[value] == 1 and value not in self.restrided:
                self._parts.regions[last].builder.overwrite(outputs[value], target.name)

    def _ask_for_early_overwrites(self) -> None:
        """Asks any region to write the changed inputs in place, where PyTorch's kernels for a GPU split the graph.

        Otherwise each layer of a decoder would copy its cache, since attention ends the region that appends to it.
        """
        readers: defaultdict[fx.Node | Computed, list[int]] = defaultdict(list)
        for index, arguments in self.arguments.items():
            for argument in arguments:
                readers[argument].append(index)
        for write in (node for node in self._parts.required if node.target is _COPY):
            target, value = write.all_input_nodes[0], write.all_input_nodes[-1]
            if value not in self._parts.region_of or target.op != "placeholder" or value in self.restrided:
                continue
            index = self._parts.region_of[value]
            is_last_reader = (
                self.needed[target] == 1 + len(readers[target]) and max(readers[target], default=0) <= index
            )
            if is_last_reader and self._is_only_read(value, write):
                self._parts.regions[index].builder.overwrite(self.results[index].index(value), target.name)

    def _is_only_read(self, value: fx.Node, write: fx.Node) -> bool:
        """Whether, apart from `write`, nothing but kernels that make new tensors sees the value's memory."""
        return all(
            user is write
            or user in self._parts.region_of
            or user in self._parts.library_ops
            or (isinstance(user.target, OpOverload) and is_view(user.target) and self._is_only_read(user, write))
            for user in value.users
        )


def _as_tuple(*items: int) -> tuple[int, ...]:
    return items
