"""The torch.compile back end: Dynamo's graph is recorded or goes through AOTAutograd, and then to the compiler."""

import warnings
from collections.abc import Callable, Mapping, Sequence, Set
from typing import Any

import torch
import torch._inductor.config
from torch import fx
from torch._dynamo.backends.common import aot_autograd

from fusee import _graph, _native, _options, _torch_timers, _tracing
from fusee._assemble import BoxedFunction
from fusee._freeze import Freezable
from fusee._shortcut import compile_by_recording
from fusee._training import expect_saved_layouts, lstms_unrolled, split_joint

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
        if recorded := compile_by_recording(module, example_inputs, freezable.static_places(module), settings):
            return recorded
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
    return _graph.compile_graph(module, frozen, options, eager_random=torch._inductor.config.fallback_random)


def _compile_backward(module: fx.GraphModule, options: _native.Options) -> BoxedFunction:
    expect_saved_layouts(module.graph)
    return _compile(module, frozenset(), options)


_tracing.follow_torch(_trace_of)
