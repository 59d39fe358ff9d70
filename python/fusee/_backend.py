"""The torch.compile back end: Dynamo's graph goes through AOTAutograd, and each ATen graph to the compiler."""

import warnings
from collections.abc import Callable, Mapping, Sequence, Set
from typing import Any

import torch
import torch._inductor.config
from torch import fx
from torch._dynamo.backends.common import aot_autograd

from fusee import _native, _options, _reports, _torch_timers, _tracing
from fusee._assemble import BoxedFunction, assemble
from fusee._counting import count_first
from fusee._freeze import Freezable
from fusee._partition import partition
from fusee._training import expect_saved_layouts, lstms_unrolled, split_joint
from fusee._verify import verified

_MODES: dict[str, dict[str, str]] = {
    "default": {},
    "max-autotune": {"effort": "max"},
    "max-autotune-no-cudagraphs": {"effort": "max"},
}


def backend(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, object] | None = None,
    name: str | None = None,
) -> Callable[..., Any]:
    """The keywords are torch.compile's own, which passes each one that is set."""
    if mode is not None and mode not in _MODES:
        raise ValueError(f"Fusee has no mode {mode!r}; the valid modes are: {', '.join(_MODES)}")
    settings = _options.parse({**_MODES[mode or "default"], **(options or {})})

    if devices := _other_devices(module):
        warnings.warn(
            f"Fusee generates CPU code only, so this graph on {', '.join(devices)} goes to Inductor", stacklevel=1
        )
        inductor: Callable[..., Any] = torch._dynamo.lookup_backend("inductor")(module, list(example_inputs))
        return inductor

    freezable = Freezable(example_inputs if settings.freeze else ())
    with _tracing.first_call(settings.trace) as call, lstms_unrolled(module.graph):
        if call.times_torch:
            _torch_timers.time_late_imports()
        return aot_autograd(
            inference_compiler=lambda graph, _: _compile(graph, freezable.inputs(graph, training=False), settings),
            fw_compiler=lambda graph, _: _compile(graph, freezable.inputs(graph, training=True), settings),
            bw_compiler=lambda graph, _: _compile_backward(graph, settings),
            partition_fn=split_joint,
            keep_inference_input_mutations=True,
        )(module, example_inputs)


def _trace_of(compiler: Any) -> str:
    """`compiler` is torch.compile's wrapper of a back end, which holds the options."""
    if getattr(compiler, "compiler_fn", compiler) is not backend:
        return ""
    return _options.parse(getattr(compiler, "kwargs", {}).get("options") or {}).trace


def _other_devices(module: fx.GraphModule) -> list[str]:
    devices = set()
    for node in module.graph.nodes:
        value = node.meta.get("example_value")
        for item in value if isinstance(value, (list, tuple)) else (value,):
            if isinstance(item, torch.Tensor):
                devices.add(item.device.type)
    return sorted(devices - {"cpu"})


def _compile(module: fx.GraphModule, frozen: Set[fx.Node], options: _native.Options) -> BoxedFunction:
    with _tracing.first_call(options.trace) as call, _native.Span("fusee"):
        reference = _copy_of(module) if options.verify else None
        count_first(module.graph)
        parts = partition(module.graph, frozen, options.verify or torch._inductor.config.fallback_random)
        _check_allowed(parts.fallbacks, options)
        try:
            function, compilations = assemble(module, parts, options)
            fallbacks = parts.fallbacks
        except _native.Unsupported as refusal:
            compilations, fallbacks = [], {"the whole graph": str(refusal)}
            _check_allowed(fallbacks, options)

            def function(arguments: list[Any], /) -> Any:
                return fx.Interpreter(module).boxed_run(arguments)

    _reports.record(compilations, fallbacks, call.timeline)
    if reference is not None:
        function = verified(function, reference, lambda graph: _compile_to_explain(graph, options), options.dump)
    function = call.ended_by(function)
    if fallbacks:
        warnings.warn(f"Fusee runs these in PyTorch: {_listed(fallbacks)}", stacklevel=1)
    vars(function)["_boxed_call"] = True
    return function


def _compile_backward(module: fx.GraphModule, options: _native.Options) -> BoxedFunction:
    expect_saved_layouts(module.graph)
    return _compile(module, frozenset(), options)


def _copy_of(module: fx.GraphModule) -> fx.GraphModule:
    graph = fx.Graph()
    graph.output(graph.graph_copy(module.graph, {}))
    return fx.GraphModule(module, graph)


def _compile_to_explain(module: fx.GraphModule, options: _native.Options) -> BoxedFunction:
    count_first(module.graph)
    return assemble(module, partition(module.graph, frozenset(), True), options)[0]


def _check_allowed(fallbacks: Mapping[str, str], options: _native.Options) -> None:
    if fallbacks and not options.allow_fallback:
        raise _native.Unsupported(f"fallback is 'error', and Fusee cannot compile: {_listed(fallbacks)}")


def _listed(fallbacks: Mapping[str, str]) -> str:
    return ", ".join(f"{op} ({reason})" if reason else op for op, reason in fallbacks.items())


_tracing.follow_torch(_trace_of)
