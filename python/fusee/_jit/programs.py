"""The compiled programs of one jitted function. Finds the one that fits a tape, or compiles another."""

import contextlib
from collections.abc import Callable, Hashable, Sequence, Set
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import fx

from fusee import _native
from fusee._backend import pipeline
from fusee._backend.assemble import BoxedFunction
from fusee._recording import guards
from fusee._recording.refusal import CannotFollow
from fusee._recording.tape import Numbers, Tape, structure_and_numbers
from fusee._recording.tape_graph import GraphWriter, module_of, needs_aot_autograd
from fusee._torch import internals


class TooManyVariants(Exception):
    """The function would need more programs or recordings than `max_variants` allows."""


class Program(NamedTuple):
    function: BoxedFunction  # Takes the tape's inputs, and then the integer arguments.
    # Gives the integer arguments for a tape's numbers, or None if they do not fit.
    bind: Callable[[Numbers], list[int] | None]
    is_pure: bool  # Whether it is known to run wholly in native code, with no side effect.


@dataclass
class _ProgramGroup:
    """The programs for tapes that have the same structure, frozen inputs and placement."""

    programs: list[Program] = field(default_factory=list)
    # The numbers of each tape that needed a new program, the latest first.
    samples: list[Numbers] = field(default_factory=list)
    needs_static_sizes: bool = False  # Whether the sizes cannot be made symbolic.


class Programs:
    def __init__(self, options: _native.Options) -> None:
        self._options = options
        self._groups: dict[Hashable, _ProgramGroup] = {}
        self._count = 0
        self._reserves = False  # Whether the program that is being compiled reserves the memory for its packed weights.
        self._has_reserved = False

    def fit(
        self, tape: Tape, inputs: Sequence[torch.Tensor], frozen: Set[int], placement: Hashable, is_occasional: bool
    ) -> tuple[Program, list[int], bool]:
        """Returns a program for the tape, its integer arguments, and whether it is new. If the inputs have a
        `placement`, only a program that was compiled for that placement fits. An occasional call may never be
        replayed."""
        if tape.has_sizes_from_data and (placement is not None or tape.uses_strides):
            raise CannotFollow("has a size that depends on data, and depends on where its inputs lie in memory")
        with _native.Span("outline"):
            structure, numbers = structure_and_numbers(tape)
            key = structure, frozenset(frozen), placement, needs_aot_autograd(tape)
            group = self._groups.get(key) or _ProgramGroup(needs_static_sizes=placement is not None)
            for program in group.programs:
                if (integers := program.bind(numbers)) is not None:
                    return program, integers, False
        if self._count == self._options.max_variants:
            raise TooManyVariants

        # Only one program reserves memory, since a later one may never be replayed.
        self._reserves = not (self._has_reserved or is_occasional)
        group.samples.insert(0, numbers)
        with torch.inference_mode(False), torch.no_grad(), internals.without_autocast():
            found = self._symbolic(tape, frozen, group) or self._static(tape, inputs, frozen, numbers)
        self._groups[key] = group
        group.programs.append(found)
        self._count += 1
        self._has_reserved |= self._reserves
        return found, found.bind(numbers) or [], True

    def _static(self, tape: Tape, inputs: Sequence[torch.Tensor], frozen: Set[int], numbers: Numbers) -> Program:
        try:
            if tape.has_sizes_from_data:
                from fusee._jit.generalise import SymbolicWriter

                function, is_pure = self._compile(tape, frozen, lambda: SymbolicWriter(tape, [numbers]), None)
            else:
                function, is_pure = self._compile(tape, frozen, lambda: GraphWriter(tape), inputs)
        except _native.Unsupported:
            raise
        except Exception as error:
            raise CannotFollow(f"has ops that PyTorch cannot trace ({type(error).__name__}: {error})") from error
        return Program(function, lambda others: [] if others == numbers else None, is_pure)

    def _symbolic(self, tape: Tape, frozen: Set[int], group: _ProgramGroup) -> Program | None:
        if group.needs_static_sizes or not group.programs:
            return None
        from fusee._jit.generalise import SymbolicWriter  # It imports SymPy and Dynamo, which take seconds.

        writers: list[SymbolicWriter] = []

        def new_writer() -> GraphWriter:
            writers.append(SymbolicWriter(tape, group.samples))
            return writers[-1]

        # PyTorch may be unable to infer an op's sizes as expressions, and raises many kinds of exception for that.
        with contextlib.suppress(Exception):
            function, is_pure = self._compile(tape, frozen, new_writer, None)
            program = Program(function, writers[-1].binder(), is_pure)
            if program.bind(group.samples[0]) is not None:
                return program
        group.needs_static_sizes = True
        return None

    def _compile(
        self, tape: Tape, frozen: Set[int], new_writer: Callable[[], GraphWriter], inputs: Sequence[Any] | None
    ) -> tuple[BoxedFunction, bool]:
        if not needs_aot_autograd(tape):
            with _native.Span("write the graph"):
                graph = new_writer().write(defers_writes=True)
                guards.replace_markers(graph)
            fixed = {node for i, node in enumerate(graph.find_nodes(op="placeholder")) if i in frozen}
            with contextlib.suppress(_native.Unsupported):
                function = self._compile_graph(module_of(graph), fixed, only_native=True)
                return function, not (tape.is_random or any(slot.memory.is_written for slot in tape.inputs))
        return self._through_aot(new_writer().write(), frozen, inputs), False

    def _compile_graph(self, module: fx.GraphModule, frozen: Set[fx.Node], only_native: bool) -> BoxedFunction:
        return pipeline.compile_graph(
            module, frozen, self._options, eager_random=True, only_native=only_native, reserves=self._reserves
        )

    def _through_aot(self, graph: fx.Graph, frozen: Set[int], inputs: Sequence[Any] | None) -> BoxedFunction:
        """Compiles through AOTAutograd, which functionalises any writes, and decomposes some ops into ones that Fusee
        imports."""
        from fusee._backend.by_tracing import trace_for_inference
        from fusee._torch.internals import PlainAOTInput

        def compile_traced(module: fx.GraphModule) -> BoxedFunction:
            guards.replace_markers(module.graph)
            origins = ((node, node.meta.get("desc")) for node in module.graph.find_nodes(op="placeholder"))
            fixed = {node for node, origin in origins if isinstance(origin, PlainAOTInput) and origin.idx in frozen}
            return self._compile_graph(module, fixed, only_native=False)

        if inputs is None:
            inputs = [node.meta["val"] for node in graph.find_nodes(op="placeholder")]
        with _native.Span("AOTAutograd", _native.Kind.torch):
            function = trace_for_inference(module_of(graph), inputs, compile_traced)
        return lambda arguments: function(*arguments)
