"""Compiles one ATen graph, whichever way it was captured."""

import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Set
from typing import Any

import torch
from torch import fx

from fusee import _accounts, _native, _reports
from fusee._backend import spans
from fusee._backend.assemble import BoxedFunction, assemble, fallback_account
from fusee._backend.devices import CPU
from fusee._backend.library_layouts import choose_library_layouts
from fusee._backend.partition import partition
from fusee._backend.verify import verified
from fusee._torch import internals

_WHOLE_GRAPH = "the whole graph"


def compile_graph(
    module: fx.GraphModule,
    frozen: Set[fx.Node],
    options: _native.Options,
    *,
    device: torch.device = CPU,
    eager_random: bool = False,
    only_native: bool = False,
    reserves: bool = True,
    log: _native.CallLog | None = None,
) -> BoxedFunction:
    """Compiles an ATen graph into one function, and records its report.

    With `eager_random`, PyTorch runs the random ops. With `only_native`, any fallback raises Unsupported. With
    `reserves`, the memory for packed weights is reserved now, and not at the first call. `log` is for a graph that
    is called outside the function being compiled.
    """
    allowed = options.allow_fallback and not only_native
    copies: Counter[str] = Counter()
    with spans.first_call(options.trace) as call, _native.Span("fusee"), _native.COMPILING.charge():
        reference = _copy_of(module) if options.verify else None
        eager_random = eager_random or options.verify
        allows_library = options.runs_on_gpu and not only_native
        as_traced = module
        if allows_library or device != CPU:
            as_traced = _copy_of(module)
            choose_library_layouts(module.graph, device)
        parts = partition(module.graph, frozen, eager_random, device, allows_library=allows_library)
        _check_allowed(parts.fallbacks, allowed)
        try:
            function, regions = assemble(module, parts, options, copies)
            fallbacks = parts.fallbacks
        except _native.Unsupported as refusal:
            regions, fallbacks = [], {_WHOLE_GRAPH: str(refusal)}
            _check_allowed(fallbacks, allowed)
            account = fallback_account(_WHOLE_GRAPH, str(refusal))
            function = _accounts.charged(account, lambda arguments: fx.Interpreter(as_traced).boxed_run(arguments))

        for region in regions if reserves else ():
            region.reserve()

    compilations = [region.compilation for region in regions]
    library_ops = Counter(sorted(str(node.target) for node in parts.library_ops))
    _reports.record(compilations, fallbacks, call.timeline, copies, library_ops, log)
    if reference is not None:
        function = verified(
            function, reference, lambda graph: _compile_to_explain(graph, device, options), options.dump
        )
    function = call.ended_by(function)
    _warn_of(fallbacks)
    vars(function).update({internals.BOXED_CALL_MARK: True, "_compilations": compilations})
    return function


def leave_to_pytorch(forward: Callable[..., Any], reason: str, options: _native.Options) -> Callable[..., Any]:
    """Reports that a graph is to run in eager, and returns what runs it. Raises Unsupported if that is forbidden."""
    fallbacks = {_WHOLE_GRAPH: reason}
    _check_allowed(fallbacks, options.allow_fallback)
    with spans.first_call(options.trace) as call:
        _reports.record([], fallbacks, call.timeline, Counter())
    _warn_of(fallbacks)
    return _accounts.charged(fallback_account(_WHOLE_GRAPH, reason), forward)


def wants_tuning(function: BoxedFunction) -> bool:
    """Whether a function from `compile_graph` will tune on its next call, if that call has the example sizes."""
    return any(compilation.wants_tuning() for compilation in vars(function)["_compilations"])


def _copy_of(module: fx.GraphModule) -> fx.GraphModule:
    graph = fx.Graph()
    graph.output(graph.graph_copy(module.graph, {}))
    return fx.GraphModule(module, graph)


def _compile_to_explain(module: fx.GraphModule, device: torch.device, options: _native.Options) -> BoxedFunction:
    return assemble(
        module,
        partition(module.graph, frozenset(), True, device, allows_library=options.runs_on_gpu),
        options,
        Counter(),
    )[0]


def _check_allowed(fallbacks: Mapping[str, str], allowed: bool) -> None:
    if fallbacks and not allowed:
        raise _native.Unsupported(f"fallback is 'error', and Fusee cannot compile: {_listed(fallbacks)}")


def _warn_of(fallbacks: Mapping[str, str]) -> None:
    if fallbacks:
        warnings.warn(f"Fusee runs these in PyTorch: {_listed(fallbacks)}", stacklevel=1)


def _listed(fallbacks: Mapping[str, str]) -> str:
    return ", ".join(f"{op} ({reason})" if reason else op for op, reason in fallbacks.items())
