"""Text generation on ONNX Runtime and in eager PyTorch, for the benchmark worker. Fusee's own needs no Python."""

import copy
import importlib
import json
import time
from typing import Any

from fusee._tools.bench_engines import Arrays, Job, Subject, onnxruntime_session


class _Decoder(Subject):
    """The group's inputs are those of each call, one call after the other, with the reply's last."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._inputs = self._read_file_inputs()
        self._cache: Any

    def _load(self) -> int:
        """Loads the model with an empty cache, and returns the number of inputs in a call."""
        raise NotImplementedError

    def _step(self, inputs: Arrays) -> Arrays:
        raise NotImplementedError

    def _restore(self, cache: Any) -> None:
        self._cache = cache

    def compile(self) -> None:
        count = self._load()
        calls = [self._inputs[i : i + count] for i in range(0, len(self._inputs), count)]
        timed = self.job["reply_tokens"] or len(calls)
        for inputs in calls[:-timed]:
            self._step(inputs)
        first_cache = copy.deepcopy(self._cache)

        def call() -> Arrays:
            start = time.perf_counter()
            self._restore(first_cache)
            self.untimed_seconds += time.perf_counter() - start
            for inputs in calls[-timed:]:
                results = self._step(inputs)
            return results

        self.call = call


class _OnnxDecoder(_Decoder):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        importlib.import_module("onnxruntime")

    def _load(self) -> int:
        self._session = onnxruntime_session(self.job, self.job["model"])
        self._carry = dict(json.loads((self._folder / "carry").read_text()))
        self._cache = dict(zip(self._carry, self._read_arrays("state"), strict=True))
        self._input_names = [port.name for port in self._session.get_inputs() if port.name not in self._carry]
        self._output_names = [port.name for port in self._session.get_outputs()]
        return len(self._input_names)

    def _step(self, inputs: Arrays) -> Arrays:
        feed = dict(zip(self._input_names, inputs, strict=True)) | self._cache
        outputs = dict(zip(self._output_names, self._session.run(None, feed), strict=True))
        self._cache = {name: outputs.pop(output) for name, output in self._carry.items()}
        return list(outputs.values())


class _ExportedDecoder(_Decoder):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        import torch

        torch.set_num_threads(job["threads"])
        torch.set_grad_enabled(False)
        self._program = torch.export.load(job["model"])

    def _load(self) -> int:
        import torch

        from fusee._torch.internals import tree_leaves

        self._module = self._program.module()
        self._cache = dict(self._module.named_buffers())
        return sum(isinstance(leaf, torch.Tensor) for leaf in tree_leaves(self._program.example_inputs))

    def _restore(self, cache: Any) -> None:
        for name, buffer in self._cache.items():
            buffer.copy_(cache[name])

    def _step(self, inputs: Arrays) -> Arrays:
        import torch

        from fusee._torch.internals import tree_leaves, tree_map_only

        tensors = map(torch.from_numpy, inputs)
        arguments, keywords = tree_map_only(torch.Tensor, lambda _: next(tensors), self._program.example_inputs)
        outputs = tree_leaves(self._module(*arguments, **keywords))
        return [(y.float() if y.dtype == torch.bfloat16 else y).numpy() for y in outputs]


def decoder_of(job: Job) -> Subject:
    return _OnnxDecoder(job) if job["engine"] == "onnxruntime" else _ExportedDecoder(job)
