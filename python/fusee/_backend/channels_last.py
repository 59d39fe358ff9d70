"""Gives cuDNN's convolutions their tensors with the channels innermost, which is how tensor cores read them.

With any other layout, cuDNN transposes each operand and the result by kernels of their own. Fusee's kernels around the
convolution read and write any layout as they go, so the clones that this pass adds are fused away.
"""

import operator
from typing import Any

import torch
from torch import fx

from fusee._backend import devices
from fusee._backend.dataflow import SAVED_LAYOUT
from fusee._torch.internals import OpOverload

aten = torch.ops.aten

# As the pointwise ops do, these make new images from images in any layout.
_IMAGE_OPS = frozenset(
    {
        operator.getitem,
        aten.convolution.default,
        aten._native_batch_norm_legit_no_training.default,
        aten.max_pool2d_with_indices.default,
        aten.avg_pool2d.default,
    }
)


def use_channels_last(graph: fx.Graph) -> None:
    """Afterwards the convolutions that gain from it, and the ops between them, have channels-last examples. The caller,
    each view and any other op still get the layout that was traced."""
    if any(map(_writes_intermediate, graph.nodes)):  # A write would reach only one of two layouts.
        return
    moved: set[fx.Node] = set()
    for node in list(graph.nodes):
        if node.target is aten.convolution.default and devices.is_for_library(node):
            if not _gains(node):
                continue
            for position, operand in enumerate(node.args[:2]):
                assert isinstance(operand, fx.Node)
                if operand not in moved and not _is_channels_last(operand.meta["val"]):
                    node.update_arg(position, _clone(operand, _channels_last(operand.meta["val"]), node))
            moved.add(node)
        elif not moved.isdisjoint(node.all_input_nodes) and _makes_image(node):
            moved.add(node)

    for node in (node for node in list(graph.nodes) if node in moved and isinstance(node.meta["val"], torch.Tensor)):
        traced, others = node.meta["val"], set(node.users) - moved
        if _is_channels_last(traced):
            continue
        # Nodes may share one meta dict, so it is replaced.
        meta, node.meta = node.meta, node.meta | {"val": _channels_last(traced), SAVED_LAYOUT: None}
        if others:
            restored = _clone(node, traced, node.next)
            restored.meta = meta
            node.replace_all_uses_with(restored, others.__contains__)


def _writes_intermediate(node: fx.Node) -> bool:
    is_write = isinstance(node.target, OpOverload) and node.target._schema.is_mutable
    return is_write and not (node.target is aten.copy_.default and node.all_input_nodes[0].op == "placeholder")


def _gains(convolution: fx.Node) -> bool:
    """Whether it is a plain or a depthwise one, of a dtype that tensor cores take."""
    args: Any = convolution.args
    x, weight, transposed, groups = args[0].meta["val"], args[1].meta["val"], args[6], args[8]
    if transposed or not all(map(_is_image, (x, weight, convolution.meta["val"]))) or x.dtype == torch.float64:
        return False
    return bool(x.shape[1] > 1 and (groups == 1 or weight.shape[1] == 1))


def _makes_image(node: fx.Node) -> bool:
    op = node.target
    is_pointwise = isinstance(op, OpOverload) and torch.Tag.pointwise in op.tags
    return (is_pointwise or op in _IMAGE_OPS) and _is_image(next(devices.tensors_of(node), None))


def _is_image(x: object) -> bool:
    """Only its batch may be symbolic, so that its strides are numbers."""
    return (
        isinstance(x, torch.Tensor)
        and x.dim() == 4
        and all(type(size) is int and size > 0 for size in x.shape[1:])
        and all(type(stride) is int for stride in x.stride())
    )


def _strides_for(x: torch.Tensor) -> tuple[int, ...]:
    _, channels, height, width = x.shape
    return height * width * channels, 1, width * channels, channels


def _is_channels_last(x: torch.Tensor) -> bool:
    axes = zip(x.shape[1:], x.stride()[1:], _strides_for(x)[1:], strict=True)
    return all(size == 1 or stride == wanted for size, stride, wanted in axes)


def _channels_last(x: torch.Tensor) -> torch.Tensor:
    return x.new_empty_strided(x.shape, _strides_for(x))


def _clone(node: fx.Node, example: torch.Tensor, before: fx.Node) -> fx.Node:
    """A region gives it the example's layout."""
    with node.graph.inserting_before(before):
        clone = node.graph.call_function(aten.clone.default, (node,))
    clone.meta = {"val": example, "nn_module_stack": node.meta.get("nn_module_stack")}
    return clone
