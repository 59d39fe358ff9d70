"""Compiles one of Dynamo's graphs from a real run of it, which takes a fraction of AOTAutograd's time."""

import operator
from collections.abc import Callable, Sequence, Set
from typing import Any

import torch
from torch import fx

from fusee import _native
from fusee._backend import pipeline
from fusee._backend.region import module_path
from fusee._recording.reads import ReadCatcher
from fusee._recording.recorder import Recorder, is_plain
from fusee._recording.results import take_apart
from fusee._recording.tape_graph import GraphWriter, module_of, needs_aot_autograd
from fusee._torch import internals

# The allowed nodes that return no tensor. Any other such node changes a mode of PyTorch, which an abandoned recording
# could leave changed.
_STATEMENTS = (operator.setitem, internals.set_grad_enabled, internals.log_api_usage)


class _Interpreter(fx.Interpreter):
    def __init__(self, module: fx.GraphModule, recorder: Recorder) -> None:
        super().__init__(module)
        self.extra_traceback = False
        self._recorder = recorder

    def run_node(self, n: fx.Node) -> Any:
        self._recorder.module = module_path(n)
        return getattr(self, n.op)(n.target, *self.fetch_args_kwargs_from_env(n))


def _gives_fixed_tensors(node: fx.Node) -> bool:
    example = node.meta.get("example_value")
    return all(
        isinstance(each, torch.Tensor) and not each._has_symbolic_sizes_strides
        for each in (example if isinstance(example, (list, tuple)) else [example])
    )


def _is_eligible(module: fx.GraphModule, inputs: Sequence[Any]) -> bool:
    if not all(isinstance(x, torch.Tensor) and is_plain(x) for x in inputs) or len(set(map(id, inputs))) < len(inputs):
        return False
    if torch.is_grad_enabled() and any(x.requires_grad for x in inputs):
        return False
    return all(
        node.op == "output" or node.target in _STATEMENTS or _gives_fixed_tensors(node) for node in module.graph.nodes
    )


def compile_by_recording(
    module: fx.GraphModule, inputs: Sequence[Any], frozen: Set[int], options: _native.Options
) -> Callable[..., Any] | None:
    """Returns None unless the graph has fixed sizes, needs no gradient, has no side effect, and has only ops that Fusee
    compiles. `frozen` has the positions of the frozen inputs."""
    if options.verify or not _is_eligible(module, inputs):
        return None
    recorder = Recorder(inputs, {}, strict=True)
    has_gradients = torch.is_grad_enabled()
    try:
        with _native.Span("record"), torch.set_grad_enabled(has_gradients), recorder.recording():
            with ReadCatcher(recorder):
                result = _Interpreter(module, recorder).run(*inputs)
            if torch.is_grad_enabled() != has_gradients:
                return None
        outputs, build = take_apart(result, ())
        held = recorder.finish(outputs)
    except Exception:  # A refusal, or an error that the traced graph will raise when it runs.
        return None
    if any(output.requires_grad and has_gradients for output in outputs) or needs_aot_autograd(recorder.tape):
        return None
    del result, outputs

    with _native.Span("write the graph"):
        graph = GraphWriter(recorder.tape).write()
    fixed = {node for place, node in enumerate(graph.find_nodes(op="placeholder")) if place in frozen}
    try:
        function = pipeline.compile_graph(module_of(graph), fixed, options, only_native=True)
    except _native.Unsupported:
        return None
    return lambda *arguments: build(function([*arguments, *held]))
