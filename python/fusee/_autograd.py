"""Takes one of Dynamo's graphs through AOTAutograd, which gives a forward and maybe a backward graph of ATen ops."""

from collections.abc import Callable, Sequence, Set
from typing import Any

import torch
import torch._inductor.config
from torch import fx
from torch._dynamo.backends.common import aot_autograd

from fusee import _graph, _native
from fusee._assemble import BoxedFunction
from fusee._freeze import Freezable
from fusee._training import expect_saved_layouts, lstms_unrolled, split_joint


def compile_by_tracing(
    module: fx.GraphModule, inputs: Sequence[Any], freezable: Freezable, options: _native.Options
) -> Callable[..., Any]:
    def compile_graph(graph: fx.GraphModule, frozen: Set[fx.Node]) -> BoxedFunction:
        return _graph.compile_graph(graph, frozen, options, eager_random=torch._inductor.config.fallback_random)

    def compile_backward(graph: fx.GraphModule, _: Any) -> BoxedFunction:
        expect_saved_layouts(graph.graph)
        return compile_graph(graph, frozenset())

    with lstms_unrolled(module.graph):
        return aot_autograd(
            inference_compiler=lambda graph, _: compile_graph(graph, freezable.inputs(graph, training=False)),
            fw_compiler=lambda graph, _: compile_graph(graph, freezable.inputs(graph, training=True)),
            bw_compiler=compile_backward,
            partition_fn=split_joint,
            keep_inference_input_mutations=True,
        )(module, inputs)
