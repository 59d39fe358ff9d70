"""Turns a tape into an ATen graph."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import fx

from fusee._recording.op_facts import facts_of
from fusee._recording.tape import Layout, Slot, Step, Tape, WholeCall, map_arguments
from fusee._torch.internals import LazyGraphModule, OpOverload

aten = torch.ops.aten


def needs_aot_autograd(tape: Tape) -> bool:
    """Whether the tape addresses memory by strides, has whole calls to trace, or writes in a way that a region cannot
    turn into new values."""
    written = _written_inputs(tape)
    memories = {slot.memory for slot in written}
    return (
        tape.uses_strides
        or tape.has_sizes_from_data
        or any(not facts_of(step.op).writes_only_self for step in tape.steps if step.written)
        # A clone stands in for each written input. So it must have the input's strides, and no other tensor that the
        # caller sees may share the input's memory.
        or not all(_is_dense(slot.layout) for slot in written)
        or len(memories) < len(written)
        or any(slot.memory in memories for slot in tape.outputs)
    )


def _written_inputs(tape: Tape) -> list[Slot]:
    return [slot for slot in tape.inputs if slot.memory.is_written]


def _is_dense(layout: Layout) -> bool:
    expected = 1
    for stride, size in sorted(zip(layout.strides, layout.shape, strict=True)):
        if size != 1 and stride != expected:
            return False
        expected *= size
    return expected > 0


def _as_function(call: WholeCall) -> Callable[..., Any]:
    """FX needs a name for each target."""

    def whole_call(*values: Any) -> Any:
        return call(*values)

    return whole_call


def module_of(graph: fx.Graph) -> fx.GraphModule:
    """A module that generates its Python code only when it is first called."""
    module: fx.GraphModule = LazyGraphModule(torch.nn.Module(), graph)
    return module


class GraphWriter:
    """Writes a graph whose example values have the recorded sizes. A subclass makes those sizes symbolic."""

    def __init__(self, tape: Tape) -> None:
        self.graph = fx.Graph()
        self._tape = tape
        self._examples: dict[Layout, torch.Tensor] = {}

    def write(self, *, defers_writes: bool = False) -> fx.Graph:
        """With `defers_writes`, the ops write a clone in place of each input, and the graph ends by copying those into
        the inputs, as AOTAutograd's graphs do. A region can then update the inputs in place."""
        graph = self.graph
        nodes: dict[Slot, fx.Node] = {}
        for position, slot in enumerate(self._tape.inputs):
            nodes[slot] = graph.placeholder(f"arg{position}_1")  # As AOTAutograd names them.
            nodes[slot].meta["val"] = self._input_example(slot)

        deferred = {slot: nodes[slot] for slot in _written_inputs(self._tape) if defers_writes}
        for position, step in enumerate(self._tape.steps):
            for slot in step.operands:
                if nodes[slot] is deferred.get(slot):
                    nodes[slot] = self._call(aten.clone.default, nodes[slot])
            args, kwargs = map_arguments(step, nodes.__getitem__, functools.partial(self._number, step, nodes))
            if type(step.op) is WholeCall:
                node = graph.create_node("call_function", _as_function(step.op), name=f"call_{position}")
            else:
                node = graph.create_node("call_function", step.op, name=f"{step.op._opname}_{position}")
            node.args = args  # Given to create_node, they would be searched for symbols, at several times the cost.
            if kwargs:
                node.kwargs = kwargs
            node.meta["val"] = example = self._result_example(step, node)
            if step.module:
                node.meta["nn_module_stack"] = {"": (f".{step.module}", None)}
            if isinstance(step.results, Slot):
                nodes[step.results] = node
            for index, result in enumerate(step.results if isinstance(step.results, list) else ()):
                if result is not None:
                    nodes[result] = graph.call_function(operator.getitem, (node, index))
                    nodes[result].meta["val"] = example[index]

        for slot, placeholder in deferred.items():
            self._call(aten.copy_.default, placeholder, nodes[slot])
        graph.output([nodes[slot] for slot in self._tape.outputs])
        for node in graph.find_nodes(op="call_function", target=operator.getitem):
            if not node.users:
                graph.erase_node(node)
        return graph

    def _call(self, op: OpOverload, *operands: fx.Node) -> fx.Node:
        """Adds an op whose result has the layout of its first operand."""
        node = self.graph.call_function(op, operands)
        node.meta["val"] = operands[0].meta["val"]
        return node

    def _number(self, step: Step, nodes: dict[Slot, fx.Node], number: int) -> int | fx.Node:
        return number

    def _input_example(self, slot: Slot) -> torch.Tensor:
        return self._example(slot.layout)

    def _result_example(self, step: Step, node: fx.Node) -> Any:
        if isinstance(step.results, list):
            return [slot and self._example(slot.layout) for slot in step.results]
        return step.results and self._example(step.results.layout)

    def _example(self, layout: Layout) -> torch.Tensor:
        if layout not in self._examples:
            dtype, shape, strides, offset = layout
            example = torch.empty_strided(shape, strides, dtype=dtype, device="meta")
            if offset:
                memory = example.new_empty(offset + example.untyped_storage().nbytes() // dtype.itemsize)
                example = memory.as_strided(shape, strides, offset)
            self._examples[layout] = example
        return self._examples[layout]
