"""Rewrites ops whose result's size depends on data: one region counts, and the next is given the count as a size."""

from collections.abc import Callable
from typing import Any

import torch
from torch import fx

from fusee._torch import internals

aten = torch.ops.aten


def _example(node: Any) -> Any:
    return node.meta["val"]


class _Rewriter:
    """Inserts new nodes before a given node, and then changes that node into another op."""

    def __init__(self, node: fx.Node) -> None:
        self.node = node
        self.shape = _example(node).shape

    def add(self, op: Any, *args: Any, example: Any = None, **kwargs: Any) -> fx.Node:
        if example is None:
            with _example(self.node).fake_mode, internals.enable_python_dispatcher():
                example = op(*fx.node.map_arg(args, _example), **fx.node.map_arg(kwargs, _example))
        with self.node.graph.inserting_before(self.node):
            added = self.node.graph.call_function(op, args, kwargs)
        added.meta.update(val=example, nn_module_stack=self.node.meta.get("nn_module_stack"))
        return added

    def total(self, x: Any, axis: int) -> fx.Node | int:
        """The sum of x, as the size of the result along `axis`."""
        size: int = self.shape[axis]
        if isinstance(size, int):
            return size
        return self.add(aten._local_scalar_dense.default, self.add(aten.sum.default, x), example=size)

    def indices(self, mask: Any, axis: int) -> list[fx.Node]:
        found = self.add(aten.nonzero_static.default, mask, size=self.total(mask, axis))
        return [self.add(aten.select.int, found, 1, column) for column in range(_example(mask).dim())]

    def can_count(self, axis: int, counted: Any) -> bool:
        """Whether the size along `axis` may be replaced by a count. It may not if a check in the graph has since fixed
        the size, because only PyTorch's own op would notice data that violate the check."""
        size = self.shape[axis]
        if isinstance(size, int):
            return bool(_example(counted).numel() == 0)
        return bool(size.node.expr.is_Symbol and size.node.shape_env.is_unbacked_symint(size.node.expr))

    def become(self, op: Any, *args: Any, **kwargs: Any) -> None:
        self.node.target, self.node.args, self.node.kwargs = op, args, kwargs


def _nonzero(r: _Rewriter, x: Any) -> None:
    if r.can_count(0, x):
        r.become(aten.nonzero_static.default, x, size=r.total(r.add(aten.ne.Scalar, x, 0), 0))


def _index(r: _Rewriter, x: Any, indices: Any) -> None:
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    axis, mask = given[0]
    if len(given) == 1 and _example(mask).dtype == torch.bool and _example(mask).dim() and r.can_count(axis, mask):
        r.become(aten.index.Tensor, x, [None] * axis + r.indices(mask, axis))


def _masked_select(r: _Rewriter, x: Any, mask: Any) -> None:
    if r.can_count(0, x):
        if _example(x).dim() == _example(mask).dim() == 0:
            x, mask = (r.add(aten.unsqueeze.default, each, 0) for each in (x, mask))
        # Each is broadcast by an op that leaves its values alone.
        mask = r.add(aten.logical_and.default, mask, r.add(aten.ones_like.default, x, dtype=torch.bool))
        r.become(aten.index.Tensor, r.add(aten.where.self, mask, x, x), r.indices(mask, 0))


def _repeat_interleave(r: _Rewriter, repeats: Any, output_size: Any = None) -> None:
    if output_size is None and r.can_count(0, repeats):
        r.become(aten.repeat_interleave.Tensor, repeats, output_size=r.total(repeats, 0))


_REWRITES: dict[Any, Callable[..., None]] = {
    aten.nonzero.default: _nonzero,
    aten.index.Tensor: _index,
    aten.masked_select.default: _masked_select,
    aten.repeat_interleave.Tensor: _repeat_interleave,
}


def rewrite_data_dependent_ops(graph: fx.Graph) -> None:
    """Afterwards each supported op is given its result's size, which earlier nodes compute from the data."""
    for op, rewrite in _REWRITES.items():
        for node in graph.find_nodes(op="call_function", target=op):
            if isinstance(node.meta.get("val"), internals.FakeTensor):
                rewrite(_Rewriter(node), *node.args, **node.kwargs)
