"""PyTorch's private functions that Fusee recognises or times, by name. A release need not have them all."""

import re

# For `fusee.jit`: the native functions that a recorded function may call. Any other rules out a replay.

# The signature holds the modes that these ask for or set, and it is read again after the recording.
MODE_FUNCTIONS = """
    is_grad_enabled _set_grad_enabled get_default_dtype _set_default_dtype _get_tracing_state _is_tracing
    is_autocast_cache_enabled set_autocast_cache_enabled autocast_increment_nesting autocast_decrement_nesting
    clear_autocast_cache _are_functorch_transforms_active _has_torch_function _has_torch_function_unary
    _has_torch_function_variadic _is_torch_function_enabled _is_torch_function_mode_enabled _len_torch_function_stack
    _get_function_stack_at _pop_torch_function_stack _push_on_torch_function_stack _len_torch_dispatch_stack
"""
MODE_GUARDS = frozenset({"_InferenceMode", "_DisableAutocast"})
# A replay loses nothing by leaving these out.
HARMLESS_FUNCTIONS = """
    _log_api_usage_once _cuda_isCurrentStreamCapturing _stash_obj_in_tls _remove_obj_from_tls __enter__ __exit__
"""
# Their results follow from their arguments, or all that they do reaches the tape as ops.
PURE_FUNCTIONS = """
    torch._infer_size _FunctionBase.apply _EngineBase.run_backward Generator.get_state TensorBase._make_wrapper_subclass
"""
PURE_MODULES = r"torch\._(ops\..*|nn|fft|linalg|special|functorch)"
OP_FUNCTION_PREFIX = "_VariableFunctionsClass."  # Of the qualified names of `torch.add` and the like.
# These return some state, and can be called again before a replay.
QUERY_FUNCTIONS = re.compile(r"(_cuda|_xpu|_mps|_accelerator)?_?(get|is|has|are)[_A-Z]\w+|_nnpack_available")
QUERY_METHODS = frozenset({"is_inference", "is_pinned", "is_set_to", "_is_view", "_use_count"})
# These reach memory or autograd in a way that no recording sees.
UNSEEN_METHODS = frozenset({"const_data_ptr", "as_subclass", "_make_subclass", "_from_blob", "frombuffer"})

# For `fusee.jit`: the Python functions whose bytecode it does not follow.

COMPILE_WRAPPER = "_TorchDynamoContext.__call__.<locals>.compile_wrapper"  # What torch.compile returns.
# These only forward a call, so the tracer does follow what they call.
FORWARDING_FUNCTIONS = (
    "torch.overrides.redispatch_function",
    "fusee._torch.internals._redispatch_by_profile_hook",
    # So do the wrappers of torch.compile and torch.compiler.disable, under `without_dynamo`.
    f"torch._dynamo.eval_frame.{COMPILE_WRAPPER}",
    "torch._dynamo.eval_frame.DisableContext.__call__.<locals>._fn",
)
# Prefixes of the names of functions whose callees are not followed either.
MACHINERY = (
    "torch.overrides.TorchFunctionMode.",
    "torch._dynamo.",
    "torch._higher_order_ops.utils._in_hop_compile",
    # A custom op is on the tape, so each replay runs its Python.
    "torch._library.",
    # An op is looked up only once, whoever asks.
    "torch._ops._OpNamespace.__getattr__",
    "torch._ops.OpOverloadPacket.__getattr__",
)
# Prefixes that are traced even though they match one above.
NOT_MACHINERY = ("torch._dynamo.eval_frame.OptimizedModule.", "torch._dynamo.external_utils.")

# For the trace of a first call: the functions that run in the gaps between PyTorch's own spans.

# Each is replaced where its callers look it up. One that this release of PyTorch lacks is skipped.
TIMED = {
    "torch._dynamo.bytecode_transformation": ("cleaned_instructions", "clean_and_assemble_instructions"),
    "torch._dynamo.convert_frame": ("remove_dead_code", "clear_compile_context_weakrefs"),
    "torch._dynamo.symbolic_convert": ("InstructionTranslator.__init__",),
    "torch._dynamo.codegen": ("PyCodegen.make_call_generated_code",),
    "torch._dynamo.output_graph": (
        "OutputGraph.codegen_suffix",
        "OutputGraph.cleanup_graph",
        "OutputGraph.remove_unused_graphargs",
        "OutputGraph.get_graph_sizes_structured",
        "OutputGraph.cleanup",
        "_make_graph_module",
    ),
    "torch._dynamo.side_effects": ("SideEffects.prune_dead_object_new",),
    "torch._decomp.decompositions_for_rng": ("PhiloxStateTracker.__enter__", "PhiloxStateTracker.__exit__"),
    "torch._functorch.aot_autograd": ("prepare_aot_module_simplified", "aot_stage1_graph_capture"),
    "torch._functorch._aot_autograd.graph_compile": (
        "_aot_stage2a_partition",
        "_aot_stage2c_make_inference_function",
        "_aot_stage2c_make_autograd_function",
    ),
}

# Timers run only directly inside these spans. In any other, a timer would turn the rest of that span into a gap.
SPANS_WITH_GAPS = ("dynamo", "entire_frame_compile", "compile_attempt_", "backend_compile", "create_aot_dispatcher")

IMPORTED_BY_AOT_AUTOGRAD = ("functorch.compile", "torch._inductor.debug")  # On its first run.
