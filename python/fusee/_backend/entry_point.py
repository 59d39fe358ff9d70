"""The torch.compile back end: Dynamo's graph is recorded or goes through AOTAutograd, and then to the compiler."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx

from fusee import _accounts, _fork, _native, _options
from fusee._backend import call_times, devices, padded_encoder, spans
from fusee._backend.by_recording import compile_by_recording
from fusee._backend.freeze import Freezable
from fusee._torch import internals

# Fusee's options for each of torch.compile's modes. CUDA graphs and Inductor's passes do not apply to Fusee.
_MODES: dict[str, dict[str, str]] = {
    "default": {},
    "lite": {},
    "reduce-overhead": {},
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
    """Compiles one of Dynamo's graphs. The keywords are those of torch.compile, which passes on each one that is
    set."""
    return call_times.timed_forward(module, _compile(module, example_inputs, mode, options))


def _compile(
    module: fx.GraphModule, example_inputs: Sequence[Any], mode: str | None, options: Mapping[str, object] | None
) -> Callable[..., Any]:
    if mode is not None and mode not in _MODES:
        raise ValueError(f"Fusee has no mode {mode!r}; the valid modes are: {', '.join(_MODES)}")
    settings = _options.parse({**_MODES[mode or "default"], **(options or {})})

    others = devices.other_devices(module.graph, "example_value")
    if others and (obstacle := _obstacle_to_devices(others, settings)):
        names = ", ".join(sorted({device.type for device in others}))
        warnings.warn(f"{obstacle}, so this graph on {names} goes to Inductor", stacklevel=1)
        account = _native.Account("Inductor", obstacle, "docs/reference/cuda.md says what Fusee compiles for a GPU.")
        return _accounts.charged(account, _compile_with_inductor(module, example_inputs, mode))

    freezable = Freezable(example_inputs if settings.freeze and not others else ())
    with spans.first_call(settings.trace) as call:
        frozen = freezable.static_places(module)
        can_record = not others and not settings.runs_on_gpu
        if can_record and (recorded := compile_by_recording(module, example_inputs, frozen, settings)):
            return recorded
        call.time_aot_autograd()
        # Imported late: that can take longer than a whole recording.
        from fusee._backend.by_tracing import compile_by_tracing

        return compile_by_tracing(module, example_inputs, freezable, next(iter(others), devices.CPU), settings)


def _compile_with_inductor(module: fx.GraphModule, inputs: Sequence[Any], mode: str | None) -> Callable[..., Any]:
    inductor: Callable[..., Callable[..., Any]] = internals.lookup_backend("inductor")
    if mode is None:
        return inductor(module, list(inputs))
    return inductor(module, list(inputs), config_patches=internals.inductor_options_of_mode(mode))


def _is_ours(compiler: Any) -> bool:
    """`compiler` is torch.compile's wrapper of a back end, which holds the options."""
    return getattr(compiler, "compiler_fn", compiler) is backend


def _trace_of(compiler: Any) -> str:
    if not _is_ours(compiler):
        return ""
    return _options.parse(getattr(compiler, "kwargs", {}).get("options") or {}).trace


def _obstacle_to_devices(others: set[torch.device], settings: _native.Options) -> str:
    return devices.obstacle_to_native(others) or ("" if settings.native_cuda else "Fusee's option cuda is 'inductor'")


padded_encoder.replace_forward_for(_is_ours)
spans.follow_torch(_trace_of)
call_times.follow_dynamo(_is_ours)
_fork.wait_for(internals.compile_lock)
