"""Gives the kernels of cuDNN and cuBLAS their operands in the layouts that tensor cores read.

Fusee's kernels around them read and write any layout as they go, so most of the clones and pads that these passes add
are fused away. The caller, each view and any other op still get the layout that was traced.
"""

import operator
from collections.abc import Set
from typing import Any

import torch
from torch import fx

from fusee._backend.dataflow import SAVED_LAYOUT
from fusee._backend.devices import tensors_of
from fusee._backend.library_ops import HALF_TYPES, HALVES_IN_VECTOR, arguments_by_name, is_at_most, is_for_library
from fusee._torch.internals import OpOverload

aten = torch.ops.aten

_IMAGE_DTYPES = frozenset({*HALF_TYPES, torch.float32, torch.bool, torch.int64})
_CHANNELS_LAST = [0, 2, 3, 1]
_PRODUCTS = (aten.mm.default, aten.addmm.default)
# The positions of the image operands. PyTorch's kernel gives results in the layout that all of those have.
_CONVOLUTIONS = {aten.convolution.default: (0, 1), aten.convolution_backward.default: (0, 1, 2)}
_POOLS = {aten.max_pool2d_with_indices.default: (0,), aten.max_pool2d_with_indices_backward.default: (0, 1, 7)}
# As the pointwise ops do, these make new images from images in any layout.
_IMAGE_OPS = frozenset(
    {
        operator.getitem,
        aten._native_batch_norm_legit_no_training.default,
        aten._native_batch_norm_legit_functional.default,
        aten.native_batch_norm_backward.default,
        aten.avg_pool2d.default,
        aten.avg_pool2d_backward.default,
        *_CONVOLUTIONS,
        *_POOLS,
    }
)


def choose_library_layouts(graph: fx.Graph, device: torch.device) -> None:
    """Afterwards only the examples say which layout a clone has, so PyTorch must not run the graph whole."""
    if any(map(_writes_intermediate, graph.nodes)):  # A write would reach only one of two layouts.
        return
    in_library = {
        node
        for node in graph.nodes
        if (node.target in _PRODUCTS or node.target in _CONVOLUTIONS or node.target in _POOLS)
        and all(x.device == device for x in tensors_of(node))
        and is_for_library(node)
    }
    if not in_library:
        return
    _use_channels_last(graph, device, in_library)
    pads: dict[tuple[fx.Node, int, int], fx.Node] = {}
    for node in list(graph.nodes):
        if node.target in _PRODUCTS and node in in_library and node.meta["val"].dtype in HALF_TYPES:
            _align_rows(node, pads)


def _writes_intermediate(node: fx.Node) -> bool:
    is_write = isinstance(node.target, OpOverload) and node.target._schema.is_mutable
    return is_write and not (node.target is aten.copy_.default and node.all_input_nodes[0].op == "placeholder")


def _use_channels_last(graph: fx.Graph, device: torch.device, in_library: Set[fx.Node]) -> None:
    """With any other layout, cuDNN transposes each operand and each result by a kernel of its own."""
    copies = _copies_of_channels_last_inputs(graph, device)
    moved = set(copies.values())
    for node in list(graph.nodes):
        op: Any = node.target
        has_moved_operand = any(copies.get(each, each) in moved for each in node.all_input_nodes)
        follows = has_moved_operand and node not in copies and _makes_image(node)
        positions = _CONVOLUTIONS.get(op) or _POOLS.get(op, ())
        if positions and node in in_library:
            operands: Any = {position: node.args[position] for position in positions}
            are_images = all(_is_image(each.meta["val"]) for each in operands.values())
            follows = are_images and (_gains(node) if op in _CONVOLUTIONS else follows)
            for position, operand in operands.items() if follows else ():
                example = operand.meta["val"]
                if copies.get(operand, operand) not in moved and not _is_channels_last(example):
                    clone = _insert(node, aten.clone.default, operand, example=_channels_last(example))
                    node.update_arg(position, clone)
        if follows:
            moved.add(node)
            for copy in copies.keys() & node.all_input_nodes:
                node.replace_input_with(copy, copies[copy])

    for node in list(graph.nodes):
        # Even the stride of an axis of size 1 counts, since PyTorch's next convolution would choose its layout by it.
        traced: Any = node.meta.get("val")
        if node in moved and node.op != "placeholder" and _is_image(traced) and traced.stride() != _strides_for(traced):
            _move(node, set(node.users) - moved)


def _copies_of_channels_last_inputs(graph: fx.Graph, device: torch.device) -> dict[fx.Node, fx.Node]:
    """Each with its input. A backward graph starts by cloning saved tensors into the layout that was traced."""
    copies: dict[fx.Node, fx.Node] = {}
    for node in graph.nodes:
        if node.target in (aten.clone.default, aten.alias.default, aten.detach.default):
            source = copies.get(node.all_input_nodes[0], node.all_input_nodes[0])
            x = source.meta["val"]
            if source.op == "placeholder" and _is_image(x) and x.device == device and _is_channels_last(x):
                copies[node] = source
    return copies


def _gains(convolution: fx.Node) -> bool:
    """Whether it is a plain or a depthwise one, of several channels."""
    op: Any = convolution.target
    given = arguments_by_name(op, convolution.args, convolution.kwargs)
    x, weight = given["input"].meta["val"], given["weight"].meta["val"]
    is_plain = not given["transposed"] and (given["groups"] == 1 or weight.shape[1] == 1)
    return bool(is_plain and x.shape[1] > 1)


def _move(node: fx.Node, others: set[fx.Node]) -> None:
    """Makes the node's result channels last, for all its users but `others`."""
    # Nodes may share one meta dict, so it is replaced.
    traced, node.meta = node.meta, node.meta | {"val": _channels_last(node.meta["val"]), SAVED_LAYOUT: None}
    if saved := traced.get(SAVED_LAYOUT):  # Then the backward graph is the only one outside that sees it.
        saved.order = _CHANNELS_LAST
        others = {user for user in others if user.op != "output"}
    if others:
        restored = _insert(node.next, aten.clone.default, node, example=traced["val"])
        node.replace_all_uses_with(restored, others.__contains__)


def _makes_image(node: fx.Node) -> bool:
    op = node.target
    is_pointwise = isinstance(op, OpOverload) and torch.Tag.pointwise in op.tags
    return (is_pointwise or op in _IMAGE_OPS) and _is_image(next(tensors_of(node), None))


def _is_image(x: object) -> bool:
    """Only its batch may be symbolic, so that its strides are numbers."""
    return (
        isinstance(x, torch.Tensor)
        and x.layout == torch.strided
        and x.dtype in _IMAGE_DTYPES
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


def _align_rows(product: fx.Node, pads: dict[tuple[fx.Node, int, int], fx.Node]) -> None:
    """cuBLAS takes three times as long for halves whose rows are not aligned, as with a vocabulary of 30,522 words.

    So the columns of the result and the depth of the sum get zeros, and a transposed left side gets room that
    nothing reads. `pads` has the padded matrices so far, which products share.
    """

    def padded(matrix: fx.Node, rows: int, columns: int) -> fx.Node:
        if rows == columns == 0:
            return matrix
        source, is_transposed = _by_rows(matrix)
        key = (source, columns, rows) if is_transposed else (source, rows, columns)
        if key not in pads:
            pads[key] = _pad(product, source, key[1:])
        return _insert(product, aten.t.default, pads[key]) if is_transposed else pads[key]

    operands: Any = product.args
    *bias, left, right = operands
    result = product.meta["val"]
    rows, columns = result.shape
    if any(each.meta["val"].dim() != 1 or is_at_most(each.meta["val"].numel(), 1) for each in bias):
        return
    more_rows = _missing_from_vector(rows) if _by_rows(left)[1] else 0
    more_depth, more_columns = map(_missing_from_vector, (right.meta["val"].shape[0], columns))
    if _by_rows(left)[1] and not _by_rows(right)[1]:  # The depth is contiguous in neither.
        more_depth = 0
    left = padded(left, more_rows, more_depth)
    if more_rows:
        left = _insert(product, aten.slice.Tensor, left, 0, 0, rows)
    if more_columns:
        bias = [_pad(product, each, (more_columns,)) for each in bias]
    product.args = (*bias, left, padded(right, more_depth, more_columns))
    if more_columns:
        traced, readers, following = product.meta, set(product.users), product.next
        product.meta = traced | {"val": result.new_empty((rows, columns + more_columns)), SAVED_LAYOUT: None}
        restored = _insert(
            following, aten.clone.default, _insert(following, aten.slice.Tensor, product, 1, 0, columns), example=result
        )
        restored.meta = traced
        product.replace_all_uses_with(restored, readers.__contains__)


def _pad(before: fx.Node, x: fx.Node, zeros: tuple[int, ...]) -> fx.Node:
    """With so many zeros at the end of each axis."""
    example = x.meta["val"]
    wide = example.new_empty([size + more for size, more in zip(example.shape, zeros, strict=True)])
    widths = [width for more in reversed(zeros) for width in (0, more)]
    return _insert(before, aten.constant_pad_nd.default, x, widths, example=wide)


def _missing_from_vector(length: object) -> int:
    return -length % HALVES_IN_VECTOR if type(length) is int else 0


def _by_rows(matrix: fx.Node) -> tuple[fx.Node, bool]:
    """The matrix without any transposes, and whether their number is odd."""
    is_transposed = False
    while matrix.target is aten.t.default:
        matrix, is_transposed = matrix.all_input_nodes[0], not is_transposed
    return matrix, is_transposed


def _insert(before: fx.Node, op: OpOverload, x: fx.Node, *options: Any, example: torch.Tensor | None = None) -> fx.Node:
    """A region gives the result the layout of `example`, if there is one."""
    with before.graph.inserting_before(before):
        node = before.graph.call_function(op, (x, *options))
    value = op(x.meta["val"], *options) if example is None else example
    node.meta = {"val": value, "nn_module_stack": x.meta.get("nn_module_stack")}
    return node
