"""Keeps the strides of a tensor that a traced graph writes.

AOTAutograd replaces an in-place op, or one with `out=`, by the op that returns a new tensor, and goes on with that
tensor's strides: `cumsum_` makes a transposed tensor contiguous. Strides decide whether `reshape` and `contiguous`
copy, and so which tensors a later write changes. `copy_` is traced with the strides of its target.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import statically_known_true

from fusee._backend.input_views import Mistraced
from fusee._torch.internals import OpOverload, OpOverloadPacket, is_contiguous_or_false, tree_leaves, tree_map_only

# The ops that need no correction. The result of a pointwise op has the strides of its first operand, and the others
# write no elements or are traced unchanged.
_KEEPING_TAGS = frozenset({torch.Tag.pointwise, torch.Tag.inplace_view})
_KEEPING_NAMES = frozenset({"copy_", "fill_", "zero_", "index_put_", "masked_fill_", "requires_grad_"})


def keep_written_strides(module: fx.GraphModule) -> None:
    """Afterwards each write that could change its target's strides goes to a clone, which is then copied.

    Raises Mistraced for a graph that makes a tensor whose elements share memory, which tracing would keep apart.
    """
    for part in module.modules():
        if isinstance(part, fx.GraphModule) and [node for node in part.graph.nodes if _redirect(node)]:
            part.recompile()


def _redirect(node: fx.Node) -> bool:
    if node.op not in ("call_function", "call_method"):
        return False
    write: Any = getattr(torch.Tensor, str(node.target), None) if node.op == "call_method" else node.target
    if _name_of(write).endswith("empty_strided") and _overlaps(node.meta.get("example_value", node.meta.get("val"))):
        raise Mistraced("empty_strided lets elements share memory")
    if outputs := _output_keywords(node):
        node.target = _with_outputs_copied(write, outputs)
    elif write and node.args and _may_change_strides(write):
        node.target = _with_self_copied(write)
    else:
        return False
    node.op = "call_function"
    return True


def _output_keywords(node: fx.Node) -> list[str]:
    if isinstance(node.target, OpOverload):
        return [argument.name for argument in node.target._schema.arguments if argument.is_out]
    return [] if node.kwargs.get("out") is None else ["out"]


def _name_of(function: Any) -> str:
    return str(getattr(function, "_opname", getattr(function, "__name__", "")))


def _overlaps(x: Any) -> bool:
    if not isinstance(x, torch.Tensor) or statically_known_true(x.numel() == 0):
        return False
    extent = 1
    for stride, size in sorted(zip(x.stride(), x.shape, strict=True)):
        if size > 1 and stride < extent:
            return True
        extent += stride * (size - 1)
    return False


def _may_change_strides(write: Any) -> bool:
    name = _name_of(write)
    if not name.endswith("_") or name.startswith("_") or name in _KEEPING_NAMES or hasattr(operator, name):
        return False
    packet: OpOverloadPacket | None = getattr(torch.ops.aten, name, None)
    return packet is not None and all(_KEEPING_TAGS.isdisjoint(getattr(packet, each).tags) for each in packet)


def _with_self_copied(write: Callable[..., Any]) -> Callable[..., Any]:
    def write_through_clone(target: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(target, torch.Tensor) or target.layout != torch.strided or is_contiguous_or_false(target):
            return write(target, *args, **kwargs)
        return target.copy_(write(target.clone(), *args, **kwargs))

    return write_through_clone


def _with_outputs_copied(write: Callable[..., Any], keywords: Sequence[str]) -> Callable[..., Any]:
    def write_through_clones(*args: Any, **kwargs: Any) -> Any:
        outputs = {keyword: kwargs[keyword] for keyword in keywords}
        if any(statically_known_true(x.numel() == 0) for x in tree_leaves(outputs)):
            return write(*args, **kwargs)  # The op resizes empty outputs, and eager then chooses new strides too.
        clones = tree_map_only(torch.Tensor, torch.clone, outputs)
        write(*args, **kwargs | clones)
        pairs = zip(tree_leaves(outputs), tree_leaves(clones), strict=True)
        written = tuple(_copy_to(target, clone) for target, clone in pairs)
        return written if len(written) > 1 else written[0]

    return write_through_clones


def _copy_to(target: torch.Tensor, clone: torch.Tensor) -> torch.Tensor:
    if clone.shape != target.shape:
        raise Mistraced("an op resizes an output that is not empty")
    return target.copy_(clone)
