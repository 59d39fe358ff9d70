"""Builds the modules that `import onnxruntime` finds after `fusee.replace_onnxruntime()`."""

import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from types import ModuleType
from typing import NoReturn

from fusee._onnxruntime import errors, options, session

# The release whose interface this follows. Packages compare it with the one that their model needs.
_VERSION = "1.32.0"


def _do_nothing(*_: object, **__: object) -> None:
    """Fusee has no telemetry, no logger of ONNX Runtime's and no libraries to load."""


_CLASSES = (
    session.InferenceSession,
    session.ModelMetadata,
    session.NodeArg,
    options.SessionOptions,
    options.RunOptions,
    options.GraphOptimizationLevel,
    options.ExecutionMode,
    options.ExecutionOrder,
)
_MEMBERS: dict[str, object] = {
    **{kind.__name__: kind for kind in _CLASSES},
    **dict.fromkeys(("disable_telemetry_events", "set_default_logger_severity"), _do_nothing),
    **dict.fromkeys(("set_default_logger_verbosity", "preload_dlls"), _do_nothing),
    **dict.fromkeys(("get_available_providers", "get_all_providers"), lambda: [session.CPU_PROVIDER]),
    "get_device": lambda: "CPU",
    "get_version_string": lambda: _VERSION,
    "__version__": _VERSION,
}
_ERRORS = {name: value for name, value in vars(errors).items() if isinstance(value, type)}
_NATIVE_MODULES = ("onnxruntime_pybind11_state", "_pybind_state", "onnxruntime_inference_collection")


def _add_module(name: str, members: dict[str, object]) -> ModuleType:
    def lacks(attribute: str) -> NoReturn:
        raise AttributeError(f"Fusee stands in for ONNX Runtime here, and has no {name}.{attribute}")

    module = sys.modules[name] = module_from_spec(ModuleSpec(name, None, origin="fusee", is_package=True))
    vars(module).update(members, __getattr__=lacks)
    return module


def install() -> None:
    if loaded := sys.modules.get("onnxruntime"):
        if getattr(loaded, "InferenceSession", None) is session.InferenceSession:
            return
        raise RuntimeError(
            "onnxruntime has been imported already, and whatever imported it would go on using it. "
            "Call fusee.replace_onnxruntime() before importing any package that uses ONNX Runtime."
        )
    native = {name: _add_module(f"onnxruntime.capi.{name}", _MEMBERS | _ERRORS) for name in _NATIVE_MODULES}
    _add_module("onnxruntime", _MEMBERS | {"capi": _add_module("onnxruntime.capi", dict(native))})
