"""Makes one graph with symbolic sizes from tapes that have the same structure (see `structure_and_numbers`).

Each of a tape's numbers has a *column*: its values across those tapes. A number that varies becomes an expression of
earlier symbols that has the same column, or else a new symbol. That is only a guess. A later tape gets the program only
if its own numbers are what the expressions give, and if the guards hold that PyTorch made while it inferred the sizes.
"""

import itertools
import math
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, TypeAlias

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv

from fusee._recording.op_facts import facts_of
from fusee._recording.tape import Numbers, Slot, Step, Tape
from fusee._recording.tape_graph import GraphWriter
from fusee._torch.internals import FakeTensorMode, LocalSource, enable_python_dispatcher

_Column: TypeAlias = tuple[int, ...]


class SymbolicWriter(GraphWriter):
    """Writes a graph with symbolic sizes, which takes the tape's inputs and then one integer for each varying
    column."""

    def __init__(self, tape: Tape, samples: Sequence[Numbers]) -> None:
        """`samples` has the numbers of several tapes of this structure, starting with those of `tape`."""
        super().__init__(tape)
        self._columns: list[_Column] = list(zip(*samples, strict=True))
        self._remaining = iter(self._columns)
        self._shapes = ShapeEnv(duck_shape=False)
        self._mode = FakeTensorMode(shape_env=self._shapes)
        self._symbols: dict[Any, _Column] = {}
        self._evaluated: dict[Any, _Column] = {}
        self._sizes: dict[_Column, torch.SymInt] = {}
        self._nodes: dict[_Column, fx.Node] = {}
        # Inferring symbolic sizes is slow, and the layers of a model repeat the same ops on the same layouts.
        self._inferred: dict[Hashable, Any] = {}
        self._layouts: dict[Hashable, int] = {}
        self._layout_names: dict[int, str] = {}  # By the id of an example, which the graph keeps alive.
        self._shares_examples = not tape.has_sizes_from_data and all(
            facts_of(step.op).writes_only_self for step in tape.steps if step.written
        )

    def write(self, *, defers_writes: bool = False) -> fx.Graph:
        graph = super().write(defers_writes=defers_writes)
        first = next(node for node in graph.nodes if node.op != "placeholder")
        for column in self._sizes:
            first.prepend(self._node_of(column))
        return graph

    def binder(self) -> Callable[[Numbers], list[int] | None]:
        """Returns a function from a tape's numbers to the program's integer arguments, or to None if the program does
        not fit that tape. Call this after the compile, which may add guards."""
        sizes = list(self._sizes.values())
        guards = self._shapes.produce_guards_expression(sizes, ignore_static=False) or "True"
        evaluate = ShapeEnv().evaluate_guards_expression
        columns, places = self._columns, [self._columns.index(column) for column in self._sizes]
        varying = list(self._sizes)

        def bind(numbers: Numbers) -> list[int] | None:
            integers = [numbers[place] for place in places]
            values = dict(zip(varying, integers, strict=True))
            fits = all(values.get(column, column[0]) == number for column, number in zip(columns, numbers, strict=True))
            return integers if fits and evaluate(guards, integers) else None

        return bind

    def _number(self, step: Step, nodes: dict[Slot, fx.Node], number: int) -> int | fx.Node:
        column = next(self._remaining)
        self._size(column, [nodes[operand].meta["val"].shape for operand in step.operands])
        return self._node_of(column) if column in self._sizes else number

    def _node_of(self, column: _Column) -> fx.Node:
        if column not in self._nodes:
            self._nodes[column] = self.graph.placeholder(f"size_{len(self._nodes)}")
            self._nodes[column].meta["val"] = self._sizes[column]
        return self._nodes[column]

    def _input_example(self, slot: Slot) -> torch.Tensor:
        rank = len(slot.layout.shape)
        shape = [self._size(column, None) for column in itertools.islice(self._remaining, rank)]
        strides = [self._size(column, [shape]) for column in itertools.islice(self._remaining, rank)]
        with self._mode:
            return torch.empty_strided(shape, strides, dtype=slot.layout.dtype, device="cpu")

    def _result_example(self, step: Step, node: fx.Node) -> Any:
        key = step.op, repr(fx.node.map_arg((node.args, node.kwargs), self._layout_name))
        if key not in self._inferred or not self._shares_examples:  # An op may change an example's layout in place.
            args, kwargs = fx.node.map_arg((node.args, node.kwargs), lambda operand: operand.meta["val"])
            with self._mode, enable_python_dispatcher(), self._shapes.ignore_fresh_unbacked_symbols():
                self._inferred[key] = step.op(*args, **kwargs)
        return self._inferred[key]

    def _layout_name(self, node: fx.Node) -> str:
        """A short text that is the same for operands with the same dtype and symbolic layout."""
        x = node.meta["val"]
        if not isinstance(x, torch.Tensor):
            return f"#{node.name}"
        if id(x) not in self._layout_names:
            sizes = (*x.shape, *x.stride(), x.storage_offset())
            layout = x.dtype, *(size.node.expr if isinstance(size, torch.SymInt) else size for size in sizes)
            self._layout_names[id(x)] = f"#{self._layouts.setdefault(layout, len(self._layouts))}"
        return self._layout_names[id(x)]

    def _size(self, column: _Column, shapes: Sequence[Sequence[Any]] | None) -> int | torch.SymInt:
        """The constant or symbolic size for a column. A new one is first guessed from `shapes`. An input's size, for
        which `shapes` is None, is never guessed."""
        if len(set(column)) == 1:
            return column[0]
        if column not in self._sizes:
            guess = None if shapes is None else next(self._guesses(column, shapes), None)
            self._sizes[column] = self._new_symbol(column) if guess is None else guess
        return self._sizes[column]

    def _guesses(self, column: _Column, shapes: Sequence[Sequence[Any]]) -> Iterator[torch.SymInt]:
        """Yields expressions that have this column: first known sizes and products of sizes within one shape, and then
        those with a constant factor, divisor or term."""
        factors = [
            [size for size in shape if isinstance(size, torch.SymInt) and size.node.hint is not None]
            for shape in shapes
        ]
        products: list[Any] = [
            math.prod(chosen)
            for sizes in factors
            for count in range(1, len(sizes) + 1)
            for chosen in itertools.combinations(sizes, count)
        ]
        bases = [(size, self._column_of(size)) for size in [*products, *self._sizes.values()]]
        yield from (size for size, known in bases if known == column)
        for size, known in bases:
            if known[0] and column[0]:
                for combine, constant in (
                    (operator.mul, column[0] // known[0]),
                    (operator.add, column[0] - known[0]),
                    (operator.floordiv, known[0] // column[0]),
                ):
                    if constant and tuple(combine(value, constant) for value in known) == column:
                        yield combine(size, constant)

    def _column_of(self, size: Any) -> _Column:
        expression = size.node.expr
        if expression not in self._evaluated:
            rows = zip(*self._symbols.values(), strict=True)
            points = [dict(zip(self._symbols, row, strict=True)) for row in rows]
            self._evaluated[expression] = tuple(int(expression.subs(point)) for point in points)
        return self._evaluated[expression]

    def _new_symbol(self, column: _Column) -> torch.SymInt:
        source = LocalSource(f"size{len(self._symbols)}")
        create: Any = self._shapes.create_symbol if min(column) > 1 else self._shapes.create_unspecified_symbol
        symbol = create(column[0], source, DimDynamic.DYNAMIC)
        self._symbols[symbol] = column
        size: Any = self._shapes.create_symintnode(symbol, hint=column[0], source=source)
        assert isinstance(size, torch.SymInt)
        return size
