"""Runs a model on an engine, for the benchmark worker. Each engine imports only the packages that it needs."""

import contextlib
import dataclasses
import functools
import importlib
import itertools
import math
import os
import random
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

Job = dict[str, Any]
Arrays = list[Any]

_READ_ONNX = ("onnxruntime", "openvino", "fusee-onnx")
_LEAST_MASK = 1e4  # A value this large that is equal on both sides is a mask, and does not count towards the scale.


def _relative_error(actual: Arrays, expected: Arrays) -> float:
    """The error relative to the largest expected value. Infinite if shapes, NaNs, infinities or integers differ."""
    import numpy

    if [numpy.shape(x) for x in actual] != [numpy.shape(x) for x in expected]:
        return math.inf
    errors = [0.0]
    for ours, theirs in zip(actual, expected, strict=True):
        differs = (ours != theirs) & ((ours == ours) | (theirs == theirs))
        if not differs.any():
            continue
        if theirs.dtype.kind not in "fc" or not numpy.isfinite([ours[differs], theirs[differs]]).all():
            return math.inf
        largest = float(abs(theirs[differs | (abs(theirs) < _LEAST_MASK)]).max())
        errors.append(
            float(abs(ours[differs] - theirs[differs].astype("complex128")).max()) / largest if largest else math.inf
        )
    return max(errors)


def _leaves(tree: Any) -> list[Any]:
    """The leaves of a pytree, including those inside dataclasses."""
    from fusee._torch.internals import tree_leaves

    leaves = []
    for leaf in tree_leaves(tree):
        opens = dataclasses.is_dataclass(leaf) and not isinstance(leaf, type)
        leaves += _leaves([getattr(leaf, field.name) for field in dataclasses.fields(leaf)]) if opens else [leaf]
    return leaves


def _onnx_session(job: Job, path: str, arrays: Arrays) -> Callable[[], Sequence[Any]]:
    if job["engine"] == "fusee-onnx":
        import fusee

        model = fusee.load(path, **{"threads": job["threads"], **dict(job["options"])})
        return lambda: model(*arrays)
    if job["engine"] == "openvino":
        import openvino

        settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": job["threads"]}
        compiled = openvino.Core().compile_model(path, "CPU", settings)
        return lambda: compiled(arrays).to_tuple()

    session = onnxruntime_session(job, path)
    feed = {port.name: array for port, array in zip(session.get_inputs(), arrays, strict=True)}
    return lambda: session.run(None, feed)


def onnxruntime_session(job: Job, path: str) -> Any:
    import onnxruntime

    provider = f"{job['accelerator'].upper()}ExecutionProvider"
    if provider not in onnxruntime.get_available_providers():
        raise ValueError(f"the device {job['accelerator']} is missing: this onnxruntime has no {provider}")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = job["threads"]
    return onnxruntime.InferenceSession(path, options, providers=[provider])


class Subject:
    """A model on an engine. The constructor does all the set-up that is not timed."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.call: Callable[[], Any]
        self.untimed_seconds = 0.0  # What `call` has spent on work that a sample leaves out.
        self._folder = Path(job["folder"])
        self._reference = ""
        self._expected: Arrays = []
        self._tolerance = 1e-4

    def compile(self) -> None:
        """Sets `call`."""
        raise NotImplementedError

    def results(self) -> Arrays:
        return list(self.call())

    def wait(self) -> None:
        """Waits until the device has finished its queued work."""

    def device_figures(self) -> dict[str, Any]:
        return {}

    def verify(self) -> dict[str, Any]:
        if not self._reference or not self._expected:
            return {}
        error = _relative_error(self.results(), self._expected)
        tolerance = self._tolerance if self.job["tolerance"] is None else self.job["tolerance"]
        answer = {"reference": self._reference, "relative_error": error if math.isfinite(error) else None}
        if error <= tolerance:
            return answer | {"verification_code": "PASS"}
        cause = f"wrong result: it differs from {self._reference} by {error:.1e}, and the tolerance is {tolerance:g}"
        return answer | {"verification_code": "FAIL", "error": cause}

    def write_reference(self) -> None:
        import numpy

        self.compile()
        for i, array in enumerate(self.results()):
            numpy.save(self._folder / f"expected_{i}.npy", array)
        (self._folder / "reference").write_text(self.job["engine"])

    def _read_arrays(self, kind: str) -> Arrays:
        import numpy

        paths = (self._folder / f"{kind}_{i}.npy" for i in itertools.count())
        return [numpy.load(path) for path in itertools.takewhile(Path.exists, paths)]

    def _read_file_inputs(self) -> Arrays:
        """Reads the group's inputs. Also loads the expected results, if the reference worker has written them."""
        if (self._folder / "no_inputs").exists():
            raise ValueError((self._folder / "no_inputs").read_text(errors="replace"))
        if (self._folder / "reference").exists():
            self._reference, self._expected = (self._folder / "reference").read_text(), self._read_arrays("expected")
        if any(array.dtype == "float16" for array in self._expected):
            self._tolerance = 2e-2
        if (self._folder / "tolerance").exists():
            self._tolerance = float((self._folder / "tolerance").read_text())
        return self._read_arrays("input")


class _OnnxFile(Subject):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        importlib.import_module(job["engine"])
        self._arrays = self._read_file_inputs()

    def compile(self) -> None:
        self.call = _onnx_session(self.job, self.job["model"], self._arrays)


class _Module(Subject):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._options = dict(job["options"])
        if job["engine"] == "inductor":  # Inductor reads this when it is imported.
            os.environ["TORCHINDUCTOR_FREEZING"] = str(int(_typed(self._options.pop("freeze", "off")) == 1))
        import numpy
        import torch

        if job["accelerator"] == "cuda" and not torch.cuda.is_available():
            raise ValueError("the device cuda is missing: PyTorch finds none")
        if job["engine"] in ("onnxruntime", "openvino"):
            importlib.import_module(job["engine"])
        torch.set_num_threads(job["threads"])
        for seed in (random.seed, numpy.random.seed, torch.manual_seed):
            seed(0)
        self._trains = job["test"] == "train"
        self._is_random = False
        self._model, self._arguments, self._keywords = self._build()
        inputs = (x for x in _leaves((self._arguments, self._keywords)) if isinstance(x, torch.Tensor))
        self._first_values = [(x, x.detach().clone()) for x in inputs]
        if job["engine"] == "fusee-jit":
            importlib.import_module("fusee._jit.wrappers")
        elif job["engine"] not in ("eager", *_READ_ONNX):  # The model's file may have registered it.
            importlib.import_module("fusee._torch.internals").lookup_backend(job["engine"])
        torch.set_grad_enabled(self._trains)
        if job["suite"] != "file":
            self._run_eager()
        if job["engine"] in _READ_ONNX:
            self._export()

    def _build(self) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
        import torch

        from fusee._tools.python_model import PythonModel
        from fusee._torch.internals import tree_map_only

        job = self.job
        if job["suite"] == "file":
            program = torch.export.load(job["model"])
            tensors = iter([torch.from_numpy(array) for array in self._read_file_inputs()])
            model: Any = program.module()
            inputs = tree_map_only(torch.Tensor, lambda x: next(tensors).to(x.dtype), program.example_inputs)
        else:
            own = f"{Path(__file__).with_name('suite.py')}:{job['model']}"
            built = PythonModel(job["model"] if job["suite"] == "python" else own)
            built.replace_inputs((), job["shape"].split("+") if job["shape"] else ())
            if job["batch_size"]:
                built.set_batch_size(job["batch_size"])
            model, inputs = built.function, built.call(lambda *arguments, **keywords: (arguments, keywords))
            if isinstance(model, torch.nn.Module):
                model.train(self._trains)
        if isinstance(model, torch.nn.Module):
            model.to(job["accelerator"])
        arguments, keywords = tree_map_only(torch.Tensor, lambda x: x.to(job["accelerator"]), inputs)
        return model, arguments, keywords

    def _step(self, function: Callable[..., Any]) -> Any:
        """Calls the model, and in training also returns the gradients. With no optimiser, the weights do not change."""
        outputs = function(*self._arguments, **self._keywords)
        if not self._trains:
            return outputs
        import torch

        losses = [y.float().square().mean() for y in _leaves(outputs) if getattr(y, "requires_grad", False)]
        leaves = [*getattr(self._model, "parameters", tuple)(), *_leaves((self._arguments, self._keywords))]
        trained = [x for x in leaves if getattr(x, "requires_grad", False)]
        if not losses or not trained:
            raise ValueError("it cannot be trained: no result depends on a tensor that requires a gradient")
        return outputs, torch.autograd.grad(losses, trained, materialize_grads=True)

    def _arrays(self, call: Callable[[], Any]) -> Arrays:
        """The results of `call` as arrays, after restoring any inputs that the model has overwritten."""
        import numpy
        import torch

        for x, first in self._first_values:
            if not torch.equal(x, first):
                x.detach().copy_(first)
        results = call()
        if self._trains:  # Gradients are compared as one tensor, since some hold nothing but rounding error.
            results = results[0], torch.cat([gradient.flatten() for gradient in results[1]])
        arrays = []
        for leaf in _leaves(results):
            if isinstance(leaf, torch.Tensor):
                if leaf.dtype in (torch.float16, torch.bfloat16):
                    self._tolerance, leaf = 2e-2, leaf.float()
                arrays.append(leaf.numpy(force=True).copy())
            elif isinstance(leaf, (int, float, numpy.ndarray)):
                arrays.append(numpy.array(leaf))
        return arrays

    def _run_eager(self) -> None:
        if self._trains or self.job["accelerator"] == "cuda":
            self._tolerance = 1e-2 if self.job["accelerator"] == "cuda" else 1e-3
        step = functools.partial(self._step, self._model)
        self._reference, self._expected = "eager", self._arrays(step)
        self._is_random = _relative_error(self._arrays(step), self._expected) > self._tolerance

    def _export(self) -> None:
        import onnx
        import torch

        from fusee._torch.internals import tree_map_only

        given = (self._arguments, self._keywords)

        class Flat(torch.nn.Module):
            """Takes only positional tensors, since each exporter orders keyword arguments differently."""

            def __init__(self, function: Callable[..., Any]) -> None:
                super().__init__()
                self.function = function

            def forward(self, *tensors: Any) -> Any:
                remaining = iter(tensors)
                arguments, keywords = tree_map_only(torch.Tensor, lambda _: next(remaining), given)
                return tuple(y for y in _leaves(self.function(*arguments, **keywords)) if y is not None)

        self._path = str(self._folder / f"{os.getpid()}.onnx")
        inputs = {f"input_{i}": first.clone() for i, (_, first) in enumerate(self._first_values)}
        model = Flat(self._model).eval()
        export = functools.partial(torch.onnx.export, model, tuple(inputs.values()), self._path, input_names=[*inputs])
        try:
            export()
        except ImportError:  # Without onnxscript, there is the older exporter, which drops inputs that nothing reads.
            export(dynamo=False)
        ports = onnx.load(self._path, load_external_data=False).graph.input
        self._feed = [self._first_values[[*inputs].index(port.name)][1].numpy(force=True) for port in ports]
        self._model = None

    def compile(self) -> None:
        import torch

        engine, function = self.job["engine"], self._model
        if engine in _READ_ONNX:
            self.call = _onnx_session(self.job, self._path, self._feed)
            return
        if engine == "fusee":
            function = torch.compile(function, backend=engine, options=self._options)
        elif engine == "fusee-jit":
            function = importlib.import_module("fusee").jit(function, **self._options)
        elif engine != "eager":
            mode = self._options.pop("mode", None)
            options = {name: _typed(value) for name, value in self._options.items()}
            function = torch.compile(function, backend=engine, mode=mode, options=options or None)
        self.call = lambda: self._step(function)

    def results(self) -> Arrays:
        return self._arrays(self.call)

    def wait(self) -> None:
        if self.job["accelerator"] == "cuda":
            importlib.import_module("torch").cuda.synchronize()

    def device_figures(self) -> dict[str, Any]:
        if self.job["accelerator"] != "cuda":
            return {}
        cuda = importlib.import_module("torch").cuda
        return {"accelerator_model": cuda.get_device_name(), "peak_device_memory_bytes": cuda.max_memory_allocated()}

    def verify(self) -> dict[str, Any]:
        if self._is_random and self._trains and hasattr(self._model, "eval"):
            self._model.eval()  # Engines draw their own dropout, so the gradients are compared without it.
            self._run_eager()
        return {"verification_code": "NONDETERMINISTIC_EAGER_RUN"} if self._is_random else super().verify()


def _typed(value: str) -> Any:
    with contextlib.suppress(ValueError):
        return int(value)
    return {"on": True, "true": True, "off": False, "false": False}.get(value.lower(), value)


def subject_of(job: Job) -> Subject:
    return _OnnxFile(job) if job["suite"] == "file" and job["engine"] in _READ_ONNX else _Module(job)
