"""PyTorch's private functions and classes. No other module names them.

Those that `import torch` has loaded are plain aliases, so they cost a call nothing. Those of Dynamo, AOTAutograd and
Inductor take seconds to import, which `fusee.jit` must not pay, so each is imported when it is first asked for.
"""

import contextlib
import pkgutil
import sys
from collections.abc import Callable, Mapping, Sequence
from types import FrameType
from typing import Any

import torch
import torch._dispatch.python
import torch.fx._lazy_graph_module
import torch.utils._device

from fusee._torch import RELEASE

native = torch._C  # The extension module.

# Tensors and ops.
TensorBase = torch._C.TensorBase
OpOverload = torch._ops.OpOverload
OpOverloadPacket = torch._ops.OpOverloadPacket
HigherOrderOperator = torch._ops.HigherOrderOperator
storage_address: Callable[[torch.Tensor], int] = vars(torch._C)["_storage_address"]
increment_versions = torch._C._increment_version
has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
pack_padded_sequence = torch._pack_padded_sequence
pad_packed_sequence = torch._pad_packed_sequence
tree_leaves = torch.utils._pytree.tree_leaves
tree_map_only = torch.utils._pytree.tree_map_only
# A wrapper subclass has no memory of its own, and lists the tensors that it holds through `__tensor_flatten__`.
is_wrapper = torch.utils._python_dispatch.is_traceable_wrapper_subclass
is_wrapper_class = torch.utils._python_dispatch.is_traceable_wrapper_subclass_type
MODULE_CALL_CODE = torch.nn.Module._call_impl.__code__

# Layouts. With symbolic sizes, these answer False where they would otherwise need a guard.
is_contiguous_or_false = torch._prims_common.is_contiguous_or_false
is_channels_last_or_false = torch._prims_common.is_channels_last_contiguous_or_false
is_dense_or_false = torch._prims_common.is_non_overlapping_and_dense_or_false
suggest_memory_format = torch._prims_common.suggest_memory_format

# Tracing without values.
FakeTensor = torch._subclasses.FakeTensor
FakeTensorMode = torch._subclasses.FakeTensorMode
LazyGraphModule = torch.fx._lazy_graph_module._LazyGraphModule
enable_python_dispatcher = torch._dispatch.python.enable_python_dispatcher
all_decompositions = torch._decomp.decomposition_table
core_decompositions = torch._decomp._core_aten_decompositions_post_autograd
resized_shape: Callable[..., Any] = torch._decomp.decompositions.upsample_compute_output_size

# The modes and flags of a thread.
TorchDispatchMode = torch.utils._python_dispatch.TorchDispatchMode
DefaultDevice = torch.utils._device.DeviceContext
dispatch_modes = torch.utils._python_dispatch._get_current_dispatch_mode_stack
count_dispatch_modes = torch._C._len_torch_dispatch_stack
push_dispatch_mode = torch._C._push_on_torch_dispatch_stack
pop_dispatch_mode = torch._C._pop_torch_dispatch_stack
function_modes: Callable[[], list[Any]] = torch.overrides._get_current_function_mode_stack
innermost_function_mode: Callable[[], Any] = torch.overrides._get_current_function_mode
has_function_mode = torch._C._is_torch_function_mode_enabled
without_dispatch_modes = torch._C._DisableTorchDispatch
without_all_dispatch_modes = torch.utils._python_dispatch._disable_current_modes  # Others may be entered under it.
without_function_modes = torch._C.DisableTorchFunction
may_subclasses_override = torch._C._is_torch_function_enabled
below_autograd = torch._C._AutoDispatchBelowAutograd
without_autocast = torch._C._DisableAutocast
is_any_autocast_enabled = torch._C._is_any_autocast_enabled
is_under_jit_trace = torch._C._is_tracing
is_under_torch_func = torch._C._are_functorch_transforms_active
is_onednn_enabled = torch._C._get_mkldnn_enabled
set_onednn_enabled = torch._C._set_mkldnn_enabled
set_grad_enabled = torch._C._set_grad_enabled
log_api_usage = torch._C._log_api_usage_once
FORWARD_AD_LEVEL = "_current_level"  # Of torch.autograd.forward_ad. It is negative outside forward mode.

# Native types whose instances only hold attributes, and those whose constructors only store their arguments.
NAMESPACE_TYPES = (TensorBase, type(torch._C._VariableFunctions), torch._C._ImperativeEngine)
KEEPING_TYPES = (torch._C._FunctionBase, torch._C.DisableTorchFunctionSubclass)

# Marks that Dynamo and AOTAutograd set or read.
STATIC_INPUT_MARK = "_dynamo_static_input_type"  # In a placeholder's meta["tensor_dict"]: it is a weight or buffer.
TRACE_INSTEAD_MARK = "_torchdynamo_inline"  # On a function: the one that Dynamo traces in its place.
BOXED_CALL_MARK = "_boxed_call"  # On a compiled function: it takes its arguments as one list.

IMPORTED_ON_DEMAND = {
    "dynamo_config": "torch._dynamo.config",
    "compile_lock": "torch._dynamo.convert_frame:compile_lock",
    "lookup_backend": "torch._dynamo:lookup_backend",
    "innermost_backend": "torch._dynamo.eval_frame:innermost_backend",
    "current_dynamo_tracer": "torch._dynamo.symbolic_convert:InstructionTranslator.current_tx",
    "LocalSource": "torch._dynamo.source:LocalSource",
    "aot_backend": "torch._dynamo.backends.common:aot_autograd",
    "aot_config": "torch._functorch.config",
    "aot_compile_module": "torch._functorch.aot_autograd:aot_module_simplified",
    "min_cut_partition": "torch._functorch.partitioners:min_cut_rematerialization_partition",
    "PlainAOTInput": "torch._functorch._aot_autograd.descriptors:PlainAOTInput",
    "WrappedAOTInput": "torch._functorch._aot_autograd.descriptors:SubclassGetAttrAOTInput",
    "PlainAOTOutput": "torch._functorch._aot_autograd.descriptors:PlainAOTOutput",
    "InputMutationAOTOutput": "torch._functorch._aot_autograd.descriptors:InputMutationAOTOutput",
    "inductor_config": "torch._inductor.config",
    "inductor_options_of_mode": "torch._inductor:list_mode_options",
}


def __getattr__(name: str) -> Any:
    if name not in IMPORTED_ON_DEMAND:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return globals().setdefault(name, pkgutil.resolve_name(IMPORTED_ON_DEMAND[name]))


def static_inputs() -> list[tuple[int, Any]]:
    """For each weight of the graph that AOTAutograd is compiling: its position among the placeholders, and how it is
    used."""
    metadata = torch._guards.TracingContext.get().fw_metadata
    assert metadata is not None
    # Tokens order the effects. They are the first placeholders, and torch 2.11's indices do not count them.
    tokens = len(metadata.tokens)
    places = [index + (tokens if RELEASE < (2, 12) else 0) for index in metadata.static_input_indices]
    return [(place, metadata.input_info[place - tokens]) for place in places]


def hide_from_dynamo(function: Callable[..., Any]) -> None:
    """Dynamo will compile neither the function nor anything that it calls."""
    frames = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))


def can_suspend_dynamo() -> bool:
    """False before torch 2.14, and while Dynamo is not imported, when there is nothing to suspend."""
    return hasattr(sys.modules.get("torch._dynamo.eval_frame"), "_use_eager_on_nested_compile")


def without_dynamo() -> contextlib.AbstractContextManager[None]:
    """If `can_suspend_dynamo`, a function under torch.compile just runs its Python inside this, on this thread."""
    return torch._dynamo.eval_frame._use_eager_on_nested_compile() if can_suspend_dynamo() else contextlib.nullcontext()


def observe_spans(on_open: Callable[[str, bool], None], on_close: Callable[[str], None]) -> None:
    """From now on, reports the name of each span that PyTorch times in a compile, and whether it is outermost."""
    logger = getattr(pkgutil.resolve_name("torch._dynamo.utils"), "ChromiumEventLogger", None)
    original = getattr(logger, "_log_timed_event", None)
    if logger is None or original is None:
        return

    def log_timed_event(self: Any, name: str, time_ns: int, phase: str, *rest: Any, **keywords: Any) -> Any:
        if phase == "B":
            on_open(name, not self.get_stack())
        try:
            return original(self, name, time_ns, phase, *rest, **keywords)
        finally:
            if phase == "E":
                on_close(name)

    logger._log_timed_event = log_timed_event


def backend_in_use() -> Any:
    """The back end that torch.compile was given, read from Dynamo's stack frame for the current compile."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_globals.get("__name__") != "torch._dynamo.convert_frame":
        frame = frame.f_back
    backend = frame.f_locals.get("compiler_fn") if frame else None
    while (inner := getattr(backend, "_torchdynamo_orig_backend", None)) is not None:
        backend = inner
    return backend


_OVERRIDE_CHECKS = native._has_torch_function, native._has_torch_function_unary, native._has_torch_function_variadic


def _redispatch_by_profile_hook(function: Any, types: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """For torch 2.11 and 2.12. A profile hook turns the modes off for the function's first check for overrides."""
    modes_off = contextlib.ExitStack()

    def on_event(frame: FrameType, event: str, callee: Any) -> None:
        if event == "c_call" and callee in _OVERRIDE_CHECKS:
            modes_off.enter_context(without_function_modes())
        elif event in ("c_return", "c_exception") and callee in _OVERRIDE_CHECKS:
            modes_off.close()
            if "_return_" not in frame.f_code.co_name:  # These variants of `unique` leave the call to one more check.
                sys.setprofile(None)

    sys.setprofile(on_event)
    try:
        return function(*args, **kwargs)
    finally:
        sys.setprofile(None)


# Runs the body of an overridable Python function, with the function modes still on for whatever it calls.
redispatch: Callable[..., Any] = getattr(torch.overrides, "redispatch_function", _redispatch_by_profile_hook)


def can_redispatch() -> bool:
    """Whether `redispatch` works now. Before torch 2.13 it needs the thread's only profile hook, and a native
    profiler's hook could not be restored afterwards."""
    return redispatch is not _redispatch_by_profile_hook or sys.getprofile() is None
