"""Splits a joint graph into a forward and a backward one."""

import contextlib
import operator
from collections.abc import Iterator
from typing import Any

import torch
from torch import fx
from torch.utils.checkpoint import CheckpointPolicy

from fusee._backend.dataflow import SAVED_LAYOUT, SavedLayout
from fusee._recording.op_facts import is_random
from fusee._torch import internals

aten = torch.ops.aten


@contextlib.contextmanager
def lstms_unrolled(graph: fx.Graph) -> Iterator[None]:
    """Turns oneDNN off while an LSTM is traced for training. With oneDNN on, the LSTM is one op, whose gradient reads a
    workspace that only oneDNN can write."""
    enabled = internals.is_onednn_enabled()
    if enabled and torch.is_grad_enabled() and any(node.target is torch.lstm for node in graph.nodes):
        internals.set_onednn_enabled(False)
    try:
        yield
    finally:
        internals.set_onednn_enabled(enabled)


def split_joint(joint: fx.GraphModule, inputs: Any, **keywords: Any) -> tuple[fx.GraphModule, fx.GraphModule]:
    """The forward graph saves the least that it can, given that cheap ops may run again in the backward one."""
    # Random results are always saved, even under checkpointing. To draw them again, PyTorch would have to run these ops
    # itself.
    for node in (node for node in joint.graph.nodes if is_random(node.target)):
        for saved in (node, *(user for user in node.users if user.target is operator.getitem)):
            saved.meta["recompute"] = CheckpointPolicy.MUST_SAVE
    for node in joint.graph.find_nodes(op="call_function", target=aten._native_batch_norm_legit_functional.default):
        _spell_out_result(node)
    # An activation that a matmul needs is cheap to compute again, although it must then be written once more.
    with internals.aot_config.patch(ban_recompute_materialized_backward=False):
        forward, backward = internals.min_cut_partition(joint, inputs, **keywords)

    outputs: Any = forward.graph.output_node().args[0]
    count = keywords["num_fwd_outputs"]
    private = {node.name: node for node in set(outputs[count:]) - set(outputs[:count]) if node.op == "call_function"}
    for placeholder in backward.graph.find_nodes(op="placeholder"):
        node = private.get(placeholder.name)
        if node is not None and isinstance(value := node.meta.get("val"), torch.Tensor) and _is_contiguous(value):
            layout = {SAVED_LAYOUT: SavedLayout()}
            # Copies, since nodes may share one meta dict.
            node.meta, placeholder.meta = node.meta | layout, placeholder.meta | layout
    return forward, backward


def _spell_out_result(norm: fx.Node) -> None:
    """Computes a batch norm's result from its input and statistics, by ops that the partitioner may recompute."""
    x, weight, bias, _, _, training = norm.args[:6]
    items = {user.args[1]: user for user in norm.users}
    if not training or not {0, 1, 2} <= items.keys() or not isinstance(x, fx.Node):
        return
    result, example = items[0], items[0].meta["val"]
    if example.dtype not in (torch.float32, torch.float64):
        return

    def call(op: Any, *arguments: Any) -> fx.Node:
        node = norm.graph.call_function(op, arguments)
        with example.fake_mode:
            node.meta = result.meta | {"val": op(*fx.node.map_arg(arguments, lambda each: each.meta["val"]))}
        return node

    steps = [
        (aten.sub.Tensor, items[1]),
        (aten.mul.Tensor, items[2]),
        (aten.mul.Tensor, weight),
        (aten.add.Tensor, bias),
    ]
    with norm.graph.inserting_before(max(items.values()).next):
        for op, vector in steps:
            if vector is not None:
                x = call(op, x, call(aten.view.default, vector, [-1] + [1] * (example.dim() - 2)))
    x.meta["val"] = example
    result.replace_all_uses_with(x)


def _is_contiguous(x: torch.Tensor) -> bool:
    return x.layout == torch.strided and internals.is_contiguous_or_false(x)


def expect_saved_layouts(backward: fx.Graph) -> None:
    """Gives saved tensors the strides that they will come with. Their users see a contiguous clone, which
    costs nothing unless PyTorch reads it."""
    placeholders = backward.find_nodes(op="placeholder")
    for node in placeholders:
        layout = node.meta.pop(SAVED_LAYOUT, None)
        if layout is None or layout.order == sorted(layout.order):
            continue
        traced = node.meta["val"]
        with backward.inserting_after(placeholders[-1]):
            clone = backward.call_function(aten.clone.default, (node,), {"memory_format": torch.contiguous_format})
        node.replace_all_uses_with(clone, lambda user, clone=clone: user is not clone)
        clone.meta["val"] = traced
        with traced.fake_mode:
            node.meta["val"] = torch.empty_permuted(
                traced.shape, layout.order, dtype=traced.dtype, device=traced.device
            )
