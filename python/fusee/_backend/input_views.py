"""Corrects how AOTAutograd traces the views of a graph's inputs.

AOTAutograd traces each write to an input as a new, dense tensor, and takes later views of that tensor. So those views
have other strides and offsets than eager's, and address the wrong elements when they are applied to the input's memory.
"""

import contextlib
import operator
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence, Set
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from fusee._backend.placement import Writes
from fusee._torch import internals
from fusee._torch.internals import OpOverload

aten = torch.ops.aten


class Mistraced(RuntimeError):
    """The traced graph would not give eager's results."""


def views_by_layout_if_shared(inputs: Sequence[Any]) -> contextlib.AbstractContextManager[Any]:
    """If any inputs share memory, returns a context in which AOTAutograd rebuilds a returned view from its layout.

    AOTAutograd merges written inputs that share memory into one base. By default it would then replay the ops of a
    returned view on that base, instead of on the input.
    """
    tensors = [x for x in inputs if isinstance(x, torch.Tensor) and x.layout == torch.strided]
    if len({x.untyped_storage()._cdata for x in tensors}) == len(tensors):
        return contextlib.nullcontext()
    patch: contextlib.AbstractContextManager[Any] = internals.aot_config.patch(view_replay_for_aliased_outputs=False)
    return patch


def correct_input_views(graph: fx.Graph, *, training: bool) -> Writes:
    """Corrects an inference or forward graph in place, or raises Mistraced. Returns which inputs the graph writes."""
    copies = graph.find_nodes(op="call_function", target=aten.copy_.default)
    # The written inputs, keyed by their final values.
    inputs: dict[Any, Any] = {copy.args[1]: copy.args[0] for copy in copies}
    for value, target in _written_after_the_call(graph):
        # In training, AOTAutograd traces a dense copy of an input that has a gradient. In inference, an input gets here
        # only if its sizes or strides were changed.
        if not (_is_dense(target) if training else _is_like_a_new_tensor(target)):
            raise Mistraced("it writes an input that is a strided view, and takes its gradient or changes its shape")
        if training:
            inputs[value] = target
    if inputs:
        _return_views_of_inputs(graph, inputs)
        _check_as_strided(graph, inputs)
        _check_apart(graph, set(inputs.values()))
    _check_dtype_views(graph)
    return _writes_to(graph, inputs.values())


def _writes_to(graph: fx.Graph, written: Collection[fx.Node]) -> Writes:
    writes = Writes()
    for node in written:
        origin = node.meta.get("desc")
        writes.uses_offsets |= hasattr(origin, "base_of")  # A merged base of several inputs that share memory.
        if isinstance(origin := getattr(origin, "base_of", origin), internals.PlainAOTInput):
            writes.places.add(origin.idx)
    examples = [node.meta["val"] for node in written]
    writes.uses_offsets |= any(_may_address(node, examples) for node in _as_strided_nodes(graph))
    return writes


def _results(graph: fx.Graph) -> list[tuple[Any, Any]]:
    """The graph's results, each with AOTAutograd's description of its role."""
    output: Any = graph.output_node()
    return list(zip(output.args[0], output.meta["desc"], strict=True))


def _written_after_the_call(graph: fx.Graph) -> Iterator[tuple[fx.Node, fx.Node]]:
    """The new values that the graph returns for AOTAutograd to copy, each with its input."""
    placeholders = {node.meta.get("desc"): node for node in graph.find_nodes(op="placeholder")}
    for value, role in _results(graph):
        target = placeholders.get(role.mutated_input) if isinstance(role, internals.InputMutationAOTOutput) else None
        if target is not None and target not in _bases(value):
            yield value, target


def _bases(node: fx.Node) -> list[fx.Node]:
    """The node, the one that it is a view of, and so on."""
    chain = [node]
    while _is_view(chain[-1]):
        chain.append(chain[-1].all_input_nodes[0])
    return chain


def _is_view(node: fx.Node) -> bool:
    op = node.all_input_nodes[0].target if node.target is operator.getitem else node.target
    return isinstance(op, OpOverload) and op.is_view


def _is_dense(node: fx.Node) -> bool:
    return bool(internals.is_dense_or_false(node.meta["val"]))


def _is_like_a_new_tensor(node: fx.Node) -> bool:
    x = node.meta["val"]
    return _is_dense(node) and statically_known_true(x.storage_offset() == 0)


def _return_views_of_inputs(graph: fx.Graph, inputs: Mapping[fx.Node, fx.Node]) -> None:
    """Makes each returned view of an input's final value a view of the input itself. AOTAutograd reads only the layout
    of such a result, and makes the same view of the input after the write."""
    output = graph.output_node()
    results, replaced = [], set()
    for result, role in _results(graph):
        chain = _bases(result) if isinstance(role, internals.PlainAOTOutput) and isinstance(result, fx.Node) else []
        last = next((place for place, node in enumerate(chain) if node in inputs), 0)
        if last:
            replaced.update(chain[:last])
            result = inputs[chain[last]]
            with graph.inserting_before(output):
                for view in reversed(chain[:last]):
                    result = _same_view_of(result, view)
        results.append(result)
    output.args = (tuple(results),)
    for node in sorted(replaced, reverse=True):
        if not node.users:
            graph.erase_node(node)


def _same_view_of(base: fx.Node, view: fx.Node) -> fx.Node:
    op: Any = view.target
    node = view.graph.call_function(op, (base, *view.args[1:]), view.kwargs)
    args, kwargs = fx.node.map_arg((node.args, node.kwargs), lambda each: each.meta["val"])
    with _bases(base)[-1].meta["val"].fake_mode, internals.enable_python_dispatcher():
        node.meta = view.meta | {"val": op(*args, **kwargs)}
    return node


def _check_as_strided(graph: fx.Graph, inputs: Mapping[fx.Node, fx.Node]) -> None:
    moved = [
        target.meta["val"]
        for value, target in inputs.items()
        if not _is_like_a_new_tensor(target)
        or not statically_known_true(sym_eq(value.meta["val"].stride(), target.meta["val"].stride()))
    ]
    if any(_may_address(node, moved) for node in _as_strided_nodes(graph)):
        raise Mistraced("it applies as_strided to an input that is a strided view, and writes that input")


def _as_strided_nodes(graph: fx.Graph) -> Iterator[fx.Node]:
    """The nodes of the as_strided ops, except those that only read an input or a view of one."""
    for op in (aten.as_strided.default, aten.as_strided_copy.default, aten.as_strided_scatter.default):
        for node in graph.find_nodes(op="call_function", target=op):
            if op is aten.as_strided_scatter.default or _bases(node.all_input_nodes[0])[-1].op != "placeholder":
                yield node


def _may_address(node: fx.Node, inputs: Sequence[torch.Tensor]) -> bool:
    """Whether an as_strided node may address one of `inputs`. The graph does not mark an input's values between two
    writes, so any tensor of the same dtype and shape counts."""
    return any(_has_type_of(base.meta["val"], x) for base in _bases(node.all_input_nodes[0]) for x in inputs)


def _check_apart(graph: fx.Graph, written: Set[fx.Node]) -> None:
    """Raises Mistraced if the graph writes one of two overlapping blocks of a matrix. AOTAutograd wrongly treats two
    blocks as disjoint if the second one's rows end within the matrix's."""
    examples = {node: node.meta.get("val") for node in graph.find_nodes(op="placeholder")}
    matrices = defaultdict(list)
    for node, x in examples.items():
        if isinstance(x, torch.Tensor) and x.layout == torch.strided and x.dim() == 2:
            matrices[x.untyped_storage()._cdata].append(node)
    for nodes in matrices.values():
        for block in (node for node in nodes if len(nodes) > 1 and not _is_dense(node)):
            for other in nodes:
                is_written = block in written or other in written
                if other is not block and is_written and _blocks_overlap(examples[block], examples[other]):
                    raise Mistraced("it writes one of two blocks of a matrix that overlap")


def _blocks_overlap(a: Any, b: Any) -> bool:
    if a.storage_offset() > b.storage_offset():
        a, b = b, a
    if a.stride() != b.stride() or a.stride(1) != 1 or a.stride(0) == 0:
        return False
    distance = b.storage_offset() - a.storage_offset()
    return bool(distance // a.stride(0) < a.size(0) and distance % a.stride(0) < a.size(1))


def _check_dtype_views(graph: fx.Graph) -> None:
    """Raises Mistraced if a returned view would lose its change of dtype. That happens when AOTAutograd rebuilds the
    view from its layout, as it does for one with a symbolic argument."""
    for result, role in _results(graph) if graph.find_nodes(op="call_function", target=aten.view.dtype) else ():
        if isinstance(role, internals.PlainAOTOutput) and isinstance(result, fx.Node):
            *views, base = _bases(result)
            replays_views = internals.aot_config.view_replay_for_aliased_outputs
            by_layout = not replays_views or any(len(view.all_input_nodes) > 1 for view in views)
            if base.op == "placeholder" and by_layout and any(view.target is aten.view.dtype for view in views):
                raise Mistraced("it returns a view of an input as another dtype")


def _has_type_of(value: object, x: torch.Tensor) -> bool:
    if not isinstance(value, torch.Tensor) or (value.dtype, value.dim()) != (x.dtype, x.dim()):
        return False
    return statically_known_true(sym_eq(value.shape, x.shape))
