"""Compiles a partition's regions, and joins them and the PyTorch stages into one function."""

import itertools
import operator
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import torch
from torch import fx

from fusee import _native
from fusee._partition import Partition
from fusee._sizes import Computed

# Takes its arguments in a list, which it empties so that each can die after its last use.
BoxedFunction: TypeAlias = Callable[[list[Any]], Any]


def assemble(
    module: fx.GraphModule, parts: Partition, options: _native.Options
) -> tuple[BoxedFunction, list[_native.Compilation]]:
    with _native.Span("close regions") as span:
        return _assemble(module, parts, options, span)


def _assemble(
    module: fx.GraphModule, parts: Partition, options: _native.Options, span: _native.Span
) -> tuple[BoxedFunction, list[_native.Compilation]]:
    placeholders = module.graph.find_nodes(op="placeholder")
    outputs: Any = module.graph.output_node().args[0]
    traffic = _Traffic(parts, outputs)
    folder = _new_folder(Path(options.dump)) if options.dump and traffic.arguments else None
    budget = _native.Budget()
    compilations = []

    def compile_region(index: int, positions: Sequence[int], count: int) -> _native.CompiledRegion:
        dump = folder / f"region_{index}" if folder and len(traffic.arguments) > 1 else folder
        span.close()
        region = parts.regions[index].builder.compile(positions, count, options, str(dump or ""), budget, restride)
        span.next("join regions")
        compilations.append(region.compilation)
        return region

    if list(traffic.arguments) == [0] and not traffic.needs_pytorch() and traffic.results[0] == list(outputs):
        position: dict[Any, int] = {node: i for i, node in enumerate(placeholders)}
        if all(argument in position for argument in traffic.arguments[0]):
            positions = [position[argument] for argument in traffic.arguments[0]]
            return compile_region(0, positions, len(placeholders)), compilations

    program = _Program(module, placeholders)
    for index in range(traffic.stage_count):
        for node in parts.stages[index]:
            if node in traffic.needed:
                program.define(node, parts.replaced.get(node))
        if (arguments := traffic.arguments.get(index)) is not None:
            region = compile_region(index, range(len(arguments)), len(arguments))
            program.call(region, arguments, traffic.results[index])
            for node in traffic.results[index]:
                if node in traffic.restrided:
                    program.define(node, traffic.restrided[node])
    return program.finish(outputs), compilations


def restride(tensor: torch.Tensor, strides: Sequence[int], offset: int = 0) -> torch.Tensor:
    """A copy of the tensor's values in new memory, with these strides and no negation bit."""
    shape = tensor.shape
    span = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True)) if tensor.numel() else 0
    copy = torch.empty(offset + span, dtype=tensor.dtype, device="cpu").as_strided(shape, strides, offset)
    once = tuple(slice(None) if stride else slice(1) for stride in strides)  # copy_ refuses a broadcast target.
    copy[once].copy_(tensor.detach()[once])
    return copy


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


class _Traffic:
    """Finds, from the outputs backwards, what PyTorch needs and what enters and leaves each region."""

    def __init__(self, parts: Partition, outputs: Any) -> None:
        self.needed: set[fx.Node] = set()
        self.arguments: dict[int, list[fx.Node | Computed]] = {}  # Only of the regions that something reads.
        self.results: dict[int, list[fx.Node]] = defaultdict(list)
        self.restrided: dict[fx.Node, Computed] = {}  # Results with strides that no kernel writes.
        self.stage_count = 1 + max([0, *parts.regions, *parts.stages])
        self._parts = parts

        fx.node.map_arg(outputs, self._need)
        for index in reversed(range(self.stage_count)):
            if index in self.results:
                self._close_region(index)
            for node in reversed(parts.stages[index]):
                if node in parts.required:
                    self._need(node)
                if node in self.needed:
                    for operand in [parts.replaced[node]] if node in parts.replaced else node.all_input_nodes:
                        self._need(operand)

    def needs_pytorch(self) -> bool:
        return bool(self.restrided) or any(n.op != "placeholder" and n not in self._parts.home for n in self.needed)

    def _need(self, value: Any) -> None:
        if isinstance(value, Computed):
            for operand in value.operands:
                self._need(operand)
        elif isinstance(value, fx.Node) and value not in self.needed:
            self.needed.add(value)
            if value in self._parts.home:
                self.results[self._parts.home[value]].append(value)

    def _close_region(self, index: int) -> None:
        region = self._parts.regions[index]
        for node in self.results[index]:
            tensor = node.meta["val"]
            offset = tensor.storage_offset()
            if not region.export(node) or not (isinstance(offset, int) and offset == 0):
                value_of = self._parts.sources.value_of
                strides = Computed(_as_tuple, tuple(map(value_of, tensor.stride())))
                self.restrided[node] = Computed(restride, (node, strides, value_of(offset)))
                self._need(self.restrided[node])
        self.arguments[index] = region.finish()
        for argument in self.arguments[index]:
            self._need(argument)


def _as_tuple(*items: int) -> tuple[int, ...]:
    return items


class _Program:
    """Writes the joined function as a new FX graph, which keeps none of the old one's example tensors."""

    def __init__(self, module: fx.GraphModule, placeholders: Sequence[fx.Node]) -> None:
        self._module = module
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
        else:
            args, kwargs = fx.node.map_arg((node.args, node.kwargs), self._value)
            # A PyTorch op may give other strides than its metadata says, on which only a reshape is sure to work.
            target = torch.ops.aten.reshape.default if node.target is torch.ops.aten.view.default else node.target
            self._values[node] = self._graph.create_node(node.op, target, args, kwargs)

    def call(self, region: _native.CompiledRegion, arguments: Sequence[Any], results: Sequence[fx.Node]) -> None:
        values = [self._value(argument) for argument in arguments]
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
