"""Compiles a partition's regions, and joins them and the PyTorch stages into one function."""

import functools
import itertools
import operator
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import torch
from torch import fx

from fusee import _accounts, _native
from fusee._backend.copies import Copier
from fusee._backend.dataflow import Dataflow
from fusee._backend.partition import Partition
from fusee._backend.sizes import Computed

# A function that takes its arguments in one list, and empties the list so that each can be freed after its last use.
BoxedFunction: TypeAlias = Callable[[list[Any]], Any]

aten = torch.ops.aten

# These functions take the ops' arguments, and a fraction of the time to read them, which often bounds a GPU's call.
_CALLED_AS: dict[Any, Callable[..., Any]] = {
    # An op that ran in PyTorch may give other strides than were traced, on which a view could fail.
    aten.view.default: torch.reshape,
    aten.t.default: torch.t,
    aten.transpose.int: torch.transpose,
    aten.permute.default: torch.permute,
    aten.select.int: torch.select,
    aten.mm.default: torch.mm,
    aten.bmm.default: torch.bmm,
    aten.convolution.default: torch.convolution,
    aten.addmm.default: torch.addmm,
}


def assemble(
    module: fx.GraphModule, parts: Partition, options: _native.Options, copies: Counter[str]
) -> tuple[BoxedFunction, list[_native.CompiledRegion]]:
    """Returns the joined function and its compiled regions. The function adds to `copies` the bytes that it copies
    outside its kernels."""
    with _native.Span("close regions") as span:
        return _assemble(module, parts, options, Copier(copies), span)


def _assemble(
    module: fx.GraphModule, parts: Partition, options: _native.Options, copier: Copier, span: _native.Span
) -> tuple[BoxedFunction, list[_native.CompiledRegion]]:
    placeholders = module.graph.find_nodes(op="placeholder")
    outputs: Any = module.graph.output_node().args[0]
    flow = Dataflow(parts, outputs, copier)
    folder = _new_folder(Path(options.dump)) if options.dump and flow.arguments else None
    budget = _native.Budget()
    regions = []

    def compile_region(index: int, positions: Sequence[int], count: int) -> _native.CompiledRegion:
        dump = folder / f"region_{index}" if folder and len(flow.arguments) > 1 else folder
        span.close()
        builder = parts.regions[index].builder
        gpu = parts.device.index if parts.device.type == "cuda" else None
        region = builder.compile(positions, count, options, str(dump or ""), budget, copier.copy_input, gpu)
        span.next("join regions")
        regions.append(region)
        return region

    if list(flow.arguments) == [0] and not flow.needs_pytorch() and flow.results[0] == list(outputs):
        position: dict[Any, int] = {node: i for i, node in enumerate(placeholders)}
        if all(argument in position for argument in flow.arguments[0]):
            positions = [position[argument] for argument in flow.arguments[0]]
            return compile_region(0, positions, len(placeholders)), regions

    program = _Program(module, placeholders, copier, parts.refusals)
    for index in range(flow.stage_count):
        for node in parts.stages[index]:
            if node in flow.needed:
                program.define(node, parts.replaced.get(node))
        if (arguments := flow.arguments.get(index)) is not None:
            region = compile_region(index, range(len(arguments)), len(arguments))
            program.call(region, arguments, flow.results[index])
            for node in flow.results[index]:
                if node in flow.restrided:
                    program.define(node, flow.restrided[node])
    return program.finish(outputs), regions


def fallback_account(op: str, reason: str) -> _native.Account:
    return _native.Account(
        "fallbacks",
        f"{op} runs in PyTorch: {reason or 'Fusee has no kernel for it'}",
        "Write it with ops that Fusee compiles, or run it once for a whole batch. Each use also splits the kernels.",
    )


def _new_folder(parent: Path) -> Path:
    parent.mkdir(parents=True, exist_ok=True)
    for number in itertools.count():
        folder = parent / f"graph_{number}"
        try:
            folder.mkdir()
        except FileExistsError:
            continue
        break
    return folder


class _Program:
    """Writes the joined function as a new FX graph, which keeps none of the old one's example tensors."""

    def __init__(
        self,
        module: fx.GraphModule,
        placeholders: Sequence[fx.Node],
        copier: Copier,
        refusals: Mapping[fx.Node, tuple[str, str]],
    ) -> None:
        self._refusals = refusals
        self._account_for = functools.cache(fallback_account)
        self._module = module
        self._copier = copier
        self._attributes: dict[str, Any] = {}
        self._graph = fx.Graph()
        arguments = self._graph.placeholder("arguments")
        self._values: dict[fx.Node | Computed, fx.Node] = {
            node: self._graph.call_function(operator.getitem, (arguments, i)) for i, node in enumerate(placeholders)
        }
        self._graph.call_method("clear", (arguments,))

    def define(self, node: fx.Node, replacement: fx.Node | Computed | None) -> None:
        if replacement is not None:
            self._values[node] = self._value(replacement)
        elif node.op == "get_attr":
            self._values[node] = self._attribute(operator.attrgetter(str(node.target))(self._module))
        elif node.target is aten.copy_.default and not node.kwargs:
            write = functools.partial(self._copier.write_back, node.all_input_nodes[0].name)
            self._values[node] = self._value(Computed(write, node.args))
        else:
            args, kwargs = fx.node.map_arg((node.args, node.kwargs), self._value)
            target = _CALLED_AS.get(node.target, node.target)
            if callable(target) and node in self._refusals:
                timed = _accounts.charged(self._account_for(*self._refusals[node]), target)
                target, args = operator.call, (self._attribute(timed), *args)
            self._values[node] = self._graph.create_node(node.op, target, args, kwargs)

    def call(self, region: _native.CompiledRegion, arguments: Sequence[Any], results: Sequence[fx.Node]) -> None:
        # The list is built in a separate statement, after which the generated code drops its own references. The region
        # can then free each argument after its last use.
        values = self._graph.call_function(list, ([self._value(argument) for argument in arguments],))
        tensors = self._graph.call_method("__call__", (self._attribute(region), values))
        for i, node in enumerate(results):
            self._values[node] = self._graph.call_function(operator.getitem, (tensors, i))

    def finish(self, outputs: Any) -> BoxedFunction:
        self._graph.output(fx.node.map_arg(outputs, self._value))
        forward = fx.GraphModule(self._attributes, self._graph).forward
        return lambda arguments: forward(arguments)  # A bound method cannot be marked as boxed.

    def _attribute(self, value: Any) -> fx.Node:
        name = f"attribute_{len(self._attributes)}"
        self._attributes[name] = value
        return self._graph.get_attr(name)

    def _value(self, value: Any) -> Any:
        if isinstance(value, Computed) and value not in self._values:
            operands = [self._value(operand) for operand in value.operands]
            self._values[value] = self._graph.call_function(operator.call, (self._attribute(value.function), *operands))
        return self._values[value] if isinstance(value, (fx.Node, Computed)) else value
