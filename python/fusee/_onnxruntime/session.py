"""`fusee.InferenceSession`: a loaded ONNX model with the interface of ONNX Runtime's class of that name."""

import os
import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy

from fusee import _native
from fusee._load import Array, InMemory, Model
from fusee._onnxruntime import errors
from fusee._onnxruntime.options import RunOptions, SessionOptions, lacking

CPU_PROVIDER = "CPUExecutionProvider"

_Providers: TypeAlias = Sequence[str | tuple[str, Mapping[str, Any]]] | None
# They steer ONNX Runtime's own optimiser and its fallback between providers.
_IDLE_KEYWORDS = frozenset({"disabled_optimizers", "enable_fallback", "read_config_from_model"})


@dataclass(frozen=True, eq=False)
class NodeArg:
    name: str
    type: str  # Such as "tensor(float)".
    shape: list[int | str | None]


class ModelMetadata(NamedTuple):
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


class InferenceSession:
    """An ONNX model, from a path or from bytes. It may be run from many threads at once."""

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: SessionOptions | None = None,
        providers: _Providers = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **keywords: object,
    ) -> None:
        if not isinstance(path_or_bytes, (str, os.PathLike, bytes)):
            raise TypeError(f"a model is loaded from a path or from bytes, not from {type(path_or_bytes).__name__}")
        _check_options(sess_options, SessionOptions, "sess_options")
        if unknown := keywords.keys() - _IDLE_KEYWORDS:
            warnings.warn(f"InferenceSession ignores {', '.join(sorted(unknown))}, as ONNX Runtime does", stacklevel=2)
        self.set_providers(providers, provider_options)
        self._options = sess_options or SessionOptions()
        if self._options.enable_profiling:
            lacking("enable_profiling", "Print fusee.reports() after some runs.")()
        if self._options.optimized_model_filepath:
            lacking("optimized_model_filepath", "It keeps compiled code in its own cache.")()

        # Packages read these, though ONNX Runtime has them as private.
        self._model_path = None if isinstance(path_or_bytes, bytes) else os.fspath(path_or_bytes)
        self._providers, self._provider_options = self.get_providers(), self.get_provider_options()

        is_path = self._model_path is not None
        if is_path and not os.path.exists(path_or_bytes):
            raise errors.NoSuchFile(f"the model {os.fsdecode(path_or_bytes)} does not exist")
        try:
            inputs, outputs, metadata = _native.describe_onnx(os.fsencode(path_or_bytes), is_path)
        except RuntimeError as error:
            raise _kind_of_unreadable(error)(str(error)) from None
        self._declared = {port[0]: NodeArg(*port) for port in inputs}
        self._outputs = [NodeArg(*port) for port in outputs]
        self._metadata = ModelMetadata(*metadata)

        options: dict[str, object] = {"threads": max(self._options.intra_op_num_threads, 0) or None}
        options["shape"] = self._fix_named_sizes() or None
        try:
            self._model = Model(InMemory(path_or_bytes) if isinstance(path_or_bytes, bytes) else path_or_bytes, options)
        except RuntimeError as error:
            raise errors.Fail(str(error)) from None
        self._dtypes = {port.name: port.dtype for port in (*self._model.inputs, *self._model.optional_inputs)}
        self._required = {port.name for port in self._model.inputs}
        self._output_places = {name: place for place, name in enumerate(self._model.outputs)}

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Array]:
        """Returns the named outputs, or all of them if none is named."""
        _check_options(run_options, RunOptions, "run_options")
        input_feed = {name: value for name, value in input_feed.items() if value is not None}
        if missing := self._required - input_feed.keys():
            raise ValueError(f"these inputs are missing from the input feed: {', '.join(sorted(missing))}")
        if run_options is not None and run_options.terminate:
            raise errors.Fail("the run options ask to terminate")
        places = [self._place_of(name) for name in output_names or ()]
        try:
            outputs = self._model(**{name: self._converted(name, value) for name, value in input_feed.items()})
        except (TypeError, ValueError, OverflowError, IndexError) as error:
            raise errors.InvalidArgument(str(error)) from None
        except RuntimeError as error:
            fits = all(_has_shape(value, self._declared[name].shape) for name, value in input_feed.items())
            raise (errors.Fail if fits else errors.InvalidArgument)(str(error)) from None
        return [outputs[place] for place in places] if places else list(outputs)

    def get_inputs(self) -> list[NodeArg]:
        return [_copy_of(self._declared[port.name]) for port in self._model.inputs]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [_copy_of(self._declared[port.name]) for port in self._model.optional_inputs]

    def get_outputs(self) -> list[NodeArg]:
        return list(map(_copy_of, self._outputs))

    def get_modelmeta(self) -> ModelMetadata:
        return self._metadata._replace(custom_metadata_map=dict(self._metadata.custom_metadata_map))

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        return [CPU_PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {CPU_PROVIDER: {}}

    def set_providers(
        self, providers: _Providers = None, provider_options: Sequence[Mapping[str, Any]] | None = None
    ) -> None:
        """The list is an order of preference, so only one that leaves out the CPU is an error."""
        if isinstance(providers, str):
            raise TypeError("providers must be a list of names, not one name")
        names = [each if isinstance(each, str) else each[0] for each in providers or ()]
        if others := ", ".join(name for name in names if name != CPU_PROVIDER):
            if CPU_PROVIDER not in names:
                lacking(others, f"Its only provider is {CPU_PROVIDER}. For a GPU, use fusee.load with device='cuda'.")()
            warnings.warn(f"Fusee has no {others}, so the model runs on {CPU_PROVIDER}", stacklevel=1)

    def disable_fallback(self) -> None:
        """There is no other provider to fall back to."""

    enable_fallback = disable_fallback
    io_binding = run_with_iobinding = lacking("IOBinding", "Use run, or a session of fusee.load to keep state.")
    run_with_ort_values = run_with_ortvaluevector = lacking("OrtValue", "Give NumPy arrays to run.")
    run_async = lacking("run_async", "Call run from a thread: it releases the GIL.")
    end_profiling = lacking("enable_profiling", "Print fusee.reports() after some runs.")

    def _fix_named_sizes(self) -> dict[str, list[int | str | None]]:
        """Puts the sizes that the options fix in the declared shapes, and returns the inputs' shapes that changed."""
        sizes: Mapping[Any, int] = self._options._named_sizes
        fixed = {name: port.shape for name, port in self._declared.items() if sizes.keys() & set(port.shape)}
        for port in (*self._declared.values(), *self._outputs):
            port.shape[:] = [sizes.get(size, size) for size in port.shape]
        return fixed

    def _place_of(self, output: str) -> int:
        if output not in self._output_places:
            raise errors.InvalidArgument(
                f"there is no output {output}; the outputs are {', '.join(self._model.outputs)}"
            )
        return self._output_places[output]

    def _converted(self, name: str, value: Any) -> Any:
        """As in ONNX Runtime, an array must have the input's dtype, and a list is cast to it."""
        return numpy.array(value, self._dtypes.get(name)) if isinstance(value, list) else value


def _check_options(given: object, kind: type, parameter: str) -> None:
    if given is None or isinstance(given, kind):
        return
    name = f"{type(given).__module__}.{type(given).__name__}".removeprefix("builtins.")
    is_providers = kind is SessionOptions and isinstance(given, (list, tuple))
    advice = "; give providers by keyword" if is_providers else ""
    raise TypeError(f"{parameter} must be a fusee.{kind.__name__} or None, not {name}{advice}")


def _kind_of_unreadable(error: RuntimeError) -> type[Exception]:
    """The exception for a model that cannot be read. Where ONNX Runtime cannot read it either, it is the same."""
    if isinstance(error, _native.Unsupported):
        return errors.NotImplemented
    if re.search("(its|it has) external data|is external, but", str(error)):
        return errors.Fail
    return errors.InvalidArgument if re.search("it has no graph| is empty$", str(error)) else errors.InvalidProtobuf


def _copy_of(port: NodeArg) -> NodeArg:
    return NodeArg(port.name, port.type, list(port.shape))


def _has_shape(value: Any, declared: Sequence[int | str | None]) -> bool:
    shape = numpy.shape(value)
    return not declared or (
        len(shape) == len(declared)
        and all(size == fixed for size, fixed in zip(shape, declared, strict=True) if isinstance(fixed, int))
    )
