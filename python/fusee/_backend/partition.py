"""Splits an ATen graph between PyTorch and native regions.

A call runs PyTorch stage 0, region 0, stage 1, region 1, and so on. Ops in PyTorch keep their order.
Views, and arithmetic on sizes, are done on whichever side needs them: a view that leaves a region
does so as its base, and PyTorch applies the view, which gives it eager's strides and sharing.
A write to an intermediate is done inside a region, which turns it into a new value.
"""

import contextlib
import operator
from collections import defaultdict
from collections.abc import Set
from typing import Any, NamedTuple

import torch
from torch import fx

from fusee._backend import devices
from fusee._backend.decompose import functional_form
from fusee._backend.library_ops import is_for_library
from fusee._backend.region import CONTROL, Region
from fusee._backend.sizes import Computed, SizeSources
from fusee._native import Kind, Span, Unsupported
from fusee._recording import guards
from fusee._recording.op_facts import is_random, is_view
from fusee._torch.internals import HigherOrderOperator, OpOverload

aten = torch.ops.aten

_SIZE_QUERIES = {aten.sym_size.int, aten.sym_stride.int, aten.sym_numel.default, aten.sym_storage_offset.default}
# These only read a value, or check one.
_READS = {
    aten._local_scalar_dense.default,
    aten._assert_async.default,
    aten._assert_async.msg,
    aten._assert_scalar.default,
    aten._assert_tensor_metadata.default,
    aten.sym_constrain_range.default,
    aten.sym_constrain_range_for_size.default,
}


class _Ready(NamedTuple):
    """The first region, and the first PyTorch stage, that can read a value."""

    region: int
    stage: int


class Partition:
    def __init__(
        self,
        graph: fx.Graph,
        frozen: Set[fx.Node],
        eager_random: bool,
        device: torch.device,
        allows_library: bool,
        span: Span,
    ) -> None:
        """With `eager_random`, PyTorch runs the random ops. With `allows_library`, it runs those that it would for CUDA
        tensors. `span` is continued once for each op, to time it."""
        self.device = device
        self.sources = SizeSources()
        self.regions: dict[int, Region] = {}
        self.region_of: dict[fx.Node, int] = {}  # The region that computes a node.
        self.stages: dict[int, list[fx.Node]] = defaultdict(list)  # The other nodes, in order.
        self.required: set[fx.Node] = set()  # The nodes of stages that run even if nothing reads them.
        self.replaced: dict[fx.Node, fx.Node | Computed] = {}  # Sizes that are known without their tensor.
        self.refusals: dict[fx.Node, tuple[str, str]] = {}  # For each node that Fusee could not take, the op and why.
        self.library_ops: set[fx.Node] = set()  # Those that a GPU runs in PyTorch's kernels by design.

        self._graph = graph
        self._frozen = frozen
        self._eager_random = eager_random
        self._is_on_gpu = device.type == "cuda"
        self._allows_library = allows_library or self._is_on_gpu
        self._ready: dict[fx.Node, _Ready] = {}
        self._views: set[fx.Node] = set()
        self._owner_of: dict[fx.Node, fx.Node] = {}  # For a view, the node that owns its memory.
        self._views_of: dict[fx.Node, list[fx.Node]] = defaultdict(list)  # The reverse, in the graph's order.
        self._sizes: set[object] | None = None  # The symbolic sizes of all tensors, once they are needed.
        self._last_region = -1
        self._last_stage = 0
        self._first_open_region = 0

        # Integers first, so that a symbol comes from its own argument where it has one.
        placeholders = graph.find_nodes(op="placeholder")
        for node in sorted(placeholders, key=lambda node: isinstance(node.meta.get("val"), torch.Tensor)):
            self._ready[node] = _Ready(0, 0)
            self.sources.observe(node, 0)
        for node in graph.nodes:
            if node.op not in ("placeholder", "output"):
                span.next(getattr(node.target, "__name__", node.op), Kind.op)
                self._place(node)

    @property
    def fallbacks(self) -> dict[str, str]:
        """For each op that was refused, the first reason."""
        reasons: dict[str, str] = {}
        for op, reason in self.refusals.values():
            reasons.setdefault(op, reason)
        return reasons

    def _place(self, node: fx.Node) -> None:
        region = stage = 0
        for operand in node.all_input_nodes:
            ready = self._ready[operand]
            region, stage = max(region, ready.region), max(stage, ready.stage)

        op = node.target
        if op is operator.getitem:
            self._place_item(node, _Ready(region, stage))
        elif op is guards.check:
            self._place_between_regions(node, stage)
        elif op in CONTROL:
            self._place_computation(node, _Ready(region, stage))
        elif not isinstance(op, OpOverload):
            if node.op == "get_attr" or _is_arithmetic(node):
                self._on_demand(node, stage)
            else:
                self._fall_back(node, stage, Unsupported())
        elif op in _SIZE_QUERIES:
            self._place_size(node, stage)
        elif op is aten.scalar_tensor.default and _is_float_or_bool_symbol(node.args[0]):
            self._on_demand(node, stage)  # This is how such a number gets into a region.
        elif op in _READS and self._place_natively(node, _Ready(region, stage)):
            pass
        elif op in _READS or (self._eager_random and is_random(op)):
            self._in_order(node, stage)
        elif op._schema.is_mutable:
            self._place_write(node, _Ready(region, stage))
        elif is_view(op):
            self._note_view(node)
            self._place_view(node, _Ready(region, stage))
        elif self._allows_library and is_for_library(node):
            self._in_order(node, stage)
            self.library_ops.add(node)
        elif self._is_on_gpu and devices.needs_cpu(node):
            self._in_order(node, stage)
        else:
            self._place_computation(node, _Ready(region, stage))

    def _note_view(self, node: fx.Node) -> None:
        base = node.all_input_nodes[0]
        owner = self._owner_of[node] = self._owner_of.get(base, base)
        self._views_of[owner].append(node)

    def _place_computation(self, node: fx.Node, ready: _Ready) -> None:
        index = self._open_region(ready)
        try:
            self.regions[index].add(node)
        except Unsupported as refusal:
            if ready.stage > index and self.regions[index].dims.has_sizes_from_data:
                # The next region is given those sizes, and whatever Python computes from them.
                self._place_computation(node, _Ready(ready.stage, ready.stage))
            else:
                self._fall_back(node, ready.stage, refusal)
            return
        self._last_region = index
        self._note_result(node, index)

    def _note_result(self, node: fx.Node, index: int) -> None:
        self.region_of[node] = index
        self._ready[node] = _Ready(index, index + 1)
        if self.regions[index].dims.has_sizes_from_data:
            self.sources.observe(node, index + 1)

    def _place_natively(self, read: fx.Node, ready: _Ready) -> bool:
        """Gives a region the reading of a size from a tensor, or the check of such a size, if it can take that."""
        if read.target is aten._assert_scalar.default:
            region = self.regions.get(ready.stage - 1)
            if region is None or not region.assert_sizes(read):
                return False
            self._ready[read] = ready
            return True
        if read.target is not aten._local_scalar_dense.default or not self._is_size(read.meta.get("val")):
            return False
        index = self._open_region(ready)
        try:
            self.regions[index].read_size(read)
        except Unsupported:
            return False
        self._last_region = index
        self._on_demand(read, index + 1)
        return True

    def _is_size(self, number: object) -> bool:
        """Whether an integer is the size of some tensor, and so neither negative nor huge."""
        if not isinstance(number, torch.SymInt):
            return False
        if self._sizes is None:
            shapes: Any = (tensor.shape for node in self._graph.nodes for tensor in devices.tensors_of(node))
            self._sizes = {size.node.expr for shape in shapes for size in shape if isinstance(size, torch.SymInt)}
        return number.node.expr in self._sizes

    def _place_view(self, node: fx.Node, ready: _Ready) -> None:
        try:
            self.regions[self._open_region(ready)].add(node, is_view=True)
        except Unsupported:  # It costs nothing in PyTorch.
            self._on_demand(node, ready.stage)
            return
        self._views.add(node)
        self._ready[node] = ready
        self.stages[ready.stage].append(node)

    def _place_item(self, node: fx.Node, ready: _Ready) -> None:
        results = node.all_input_nodes[0]
        if results in self._owner_of:
            self._note_view(node)
        if results in self._views:
            self._place_view(node, ready)
        elif results in self.region_of:
            self.regions[ready.region].add(node)
            self._note_result(node, ready.region)
        else:
            self._on_demand(node, ready.stage)

    def _place_size(self, node: fx.Node, stage: int) -> None:
        size = node.meta.get("val")
        source = self.sources.find(size.node.expr) if isinstance(size, torch.SymInt) else None
        if source is not None and source.stage < stage:
            self.replaced[node] = source.value
            stage = source.stage
        self._on_demand(node, stage)

    def _place_between_regions(self, node: fx.Node, stage: int) -> None:
        """The node runs after all the ops before it, and before all those after it."""
        self._in_order(node, max(stage, self._last_region + 1))
        self._first_open_region = self._last_stage

    def _place_write(self, node: fx.Node, ready: _Ready) -> None:
        target = node.all_input_nodes[0] if node.all_input_nodes else node
        owner = self._owner_of.get(target, target)
        if owner.op == "call_function" and (functional := functional_form(node.target)):
            with contextlib.suppress(Unsupported):
                self._write_natively(node, functional, owner, ready)
                return
        self._place_between_regions(node, ready.stage)
        if target.op != "placeholder":  # AOTAutograd ends a graph by writing its inputs back.
            self._report(node, Unsupported("it writes in place"))

    def _write_natively(self, write: fx.Node, functional: OpOverload, owner: fx.Node, ready: _Ready) -> None:
        """A region gives PyTorch only a tensor's last values. So if the tensor was computed elsewhere, or PyTorch may
        need its present values, the write and all later ops get a copy in its place, which costs a kernel nothing."""
        index = self._last_region = self._open_region(ready)
        if self.region_of.get(owner) != index or self._last_stage > index:
            copies: dict[fx.Node, fx.Node] = {}
            for old in [owner, *self._views_of[owner]]:
                with self._graph.inserting_before(write):
                    new = self._graph.node_copy(old, lambda operand: copies.get(operand, operand))
                if old is owner:
                    new.target, new.args, new.kwargs = aten.clone.default, (old,), {}
                copies[old] = new
                self._place(new)
                old.replace_all_uses_with(new, lambda user: user not in self._ready)
        target = write.all_input_nodes[0]
        if self.region_of.get(self._owner_of.get(target, target)) != index or self._ready[target].region != index:
            raise Unsupported
        self.regions[index].write(write, functional)
        self._ready[write] = self._ready[target]
        write.replace_all_uses_with(target)

    def _open_region(self, ready: _Ready) -> int:
        index = max(ready.region, self._last_region, self._first_open_region)
        if index not in self.regions:
            self.regions[index] = Region(
                self._graph, index, self.sources, self._views, self._frozen, self.device, not self._allows_library
            )
        return index

    def _on_demand(self, node: fx.Node, stage: int) -> None:
        earlier = self.regions.get(stage - 1)
        is_found_earlier = earlier is not None and earlier.dims.finds(node.meta.get("val"))
        self._ready[node] = _Ready(stage - 1 if is_found_earlier else stage, stage)
        self.stages[stage].append(node)
        self.sources.observe(node, stage)

    def _in_order(self, node: fx.Node, stage: int) -> None:
        self._last_stage = max(stage, self._last_stage)
        self.required.add(node)
        self._on_demand(node, self._last_stage)

    def _fall_back(self, node: fx.Node, stage: int, refusal: Unsupported) -> None:
        self._in_order(node, stage)
        self._report(node, refusal)

    def _report(self, node: fx.Node, refusal: Unsupported) -> None:
        # A higher-order op that wraps one op, to order its effects or hide its writes, goes by that op's name.
        op = next((argument for argument in node.args if isinstance(argument, OpOverload)), node.target)
        self.refusals[node] = str(op), str(refusal).removeprefix(f"{op}: ")


def _is_arithmetic(node: fx.Node) -> bool:
    return not isinstance(node.target, HigherOrderOperator) and not any(
        isinstance(each.meta.get("val"), torch.Tensor) for each in (node, *node.all_input_nodes)
    )


def _is_float_or_bool_symbol(argument: object) -> bool:
    return isinstance(argument, fx.Node) and isinstance(argument.meta.get("val"), (torch.SymFloat, torch.SymBool))


def partition(
    graph: fx.Graph,
    frozen: Set[fx.Node],
    eager_random: bool,
    device: torch.device = devices.CPU,
    *,
    allows_library: bool = False,
) -> Partition:
    with Span("import") as whole, Span("inputs") as span:
        whole.describe(f"{len(graph.nodes)} nodes")
        parts = Partition(graph, frozen, eager_random, device, allows_library, span)
        while parts.sources.is_stale():  # An op has specialised a size that earlier nodes took as a symbol.
            span.next("inputs")
            parts = Partition(graph, frozen, eager_random, device, allows_library, span)
        return parts
