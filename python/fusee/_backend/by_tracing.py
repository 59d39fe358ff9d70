"""Takes a graph through AOTAutograd, which gives a forward and maybe a backward graph of ATen ops."""

import functools
from collections.abc import Callable, Sequence, Set
from typing import Any

import torch
from torch import fx

from fusee import _native
from fusee._backend import call_times, pipeline
from fusee._backend.assemble import BoxedFunction
from fusee._backend.attention_dropout import keep_attention_whole
from fusee._backend.freeze import Freezable
from fusee._backend.input_views import Mistraced, correct_input_views, views_by_layout_if_shared
from fusee._backend.overrides import tracing_as_eager
from fusee._backend.placement import Writes, where_placement_holds
from fusee._backend.stand_ins import define_stand_ins, restore_originals
from fusee._backend.training import expect_saved_layouts, lstms_unrolled, split_joint
from fusee._backend.written_strides import keep_written_strides
from fusee._recording.size_of_one import may_be_view, may_squeeze_more
from fusee._torch import internals

keep_attention_whole()


def compile_by_tracing(
    module: fx.GraphModule, inputs: Sequence[Any], freezable: Freezable, device: torch.device, options: _native.Options
) -> Callable[..., Any]:
    writes = Writes()
    backward_log = call_times.backward_log()

    def compile_graph(graph: fx.GraphModule, frozen: Set[fx.Node], log: _native.CallLog | None = None) -> BoxedFunction:
        restore_originals(graph.graph)
        return pipeline.compile_graph(
            graph, frozen, options, device=device, eager_random=internals.inductor_config.fallback_random, log=log
        )

    def compile_forward(graph: fx.GraphModule, training: bool) -> BoxedFunction:
        nonlocal writes
        writes = correct_input_views(graph.graph, training=training)
        return compile_graph(graph, freezable.inputs(graph, training=training))

    def compile_backward(graph: fx.GraphModule, _: Any) -> BoxedFunction:
        expect_saved_layouts(graph.graph)
        return call_times.timed_backward(backward_log, compile_graph(graph, frozenset(), backward_log))

    define_stand_ins()
    try:
        _check_sizes_from_data(module.graph)
        keep_written_strides(module)
        with lstms_unrolled(module.graph), tracing_as_eager(), views_by_layout_if_shared(inputs):
            compiled = internals.aot_backend(
                inference_compiler=lambda graph, _: compile_forward(graph, training=False),
                fw_compiler=lambda graph, _: compile_forward(graph, training=True),
                bw_compiler=compile_backward,
                partition_fn=split_joint,
                keep_inference_input_mutations=True,
            )(module, inputs)
    except Mistraced as reason:
        return pipeline.leave_to_pytorch(module.forward, str(reason), options)
    compiled = freezable.seeing_writes_to_wrappers(compiled)
    return where_placement_holds(compiled, inputs, writes, _in_eager(module, options)) if writes.places else compiled


def _check_sizes_from_data(graph: fx.Graph) -> None:
    """Raises Mistraced if the trace would be wrong when a size from data is 1."""
    for node in graph.nodes:
        if node.op not in ("call_method", "call_function") or not isinstance(
            result := node.meta.get("example_value"), torch.Tensor
        ):
            continue
        if not result._has_symbolic_sizes_strides:
            continue
        name = getattr(node.target, "__name__", str(node.target))
        args: Any
        kwargs: Any
        args, kwargs = fx.node.map_arg((node.args, node.kwargs), lambda operand: operand.meta.get("example_value"))
        if may_squeeze_more(name, args, kwargs):
            raise Mistraced("it squeezes an axis whose size depends on data")
        if (
            args
            and may_be_view(name, args[0], result)
            and any(not x.is_inference() and x._version > 0 for x in (args[0], result))
        ):
            raise Mistraced("it may write a tensor that is a copy or a view, depending on a size from data")


def _in_eager(module: fx.GraphModule, options: _native.Options) -> Callable[..., Any]:
    """Returns a function that runs the graph in eager, and reports that fallback on its first call."""

    @functools.cache
    def reported() -> Callable[..., Any]:
        reason = "an input that it writes overlaps another, or lies elsewhere than when traced"
        return pipeline.leave_to_pytorch(module.forward, reason, options)

    return lambda *arguments: reported()(*arguments)


def trace_for_inference(
    module: fx.GraphModule, inputs: Sequence[Any], compile_graph: Callable[[fx.GraphModule], BoxedFunction]
) -> Any:
    """Traces and compiles a graph that does not come from Dynamo and needs no gradient. May raise Mistraced."""

    def compile_corrected(graph: fx.GraphModule, _: Any) -> BoxedFunction:
        correct_input_views(graph.graph, training=False)
        restore_originals(graph.graph)
        return compile_graph(graph)

    define_stand_ins()
    keep_written_strides(module)
    with tracing_as_eager(), views_by_layout_if_shared(inputs):
        return internals.aot_compile_module(module, inputs, compile_corrected, keep_inference_input_mutations=True)
