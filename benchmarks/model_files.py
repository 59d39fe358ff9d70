"""Measures model files: .pt2 archives against the live module, a compiled file's start, and sizes that vary."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy
import torch
from paired import called, compile_and_call, relative_error, time_in_turns

import fusee
from fusee._tools import suite

ROOT = Path(__file__).resolve().parent.parent
SENTENCE = "The quick brown fox jumps over a lazy dog, and a compiler measures how long that takes before it decides."

# It has the runtime library and no more, but for the interpreter's few megabytes.
DEPLOYED = """
import ctypes, math, sys, time
from ctypes import POINTER, byref, c_int, c_int64, c_size_t, c_void_p

class Tensor(ctypes.Structure):
    _fields_ = [("dtype", c_int), ("rank", c_size_t), ("shape", POINTER(c_int64)), ("data", c_void_p)]

library, model, buffers = ctypes.CDLL(sys.argv[1]), c_void_p(), []
def zeros(size):
    buffers.append(ctypes.create_string_buffer(size))
    return ctypes.addressof(buffers[-1])

start = time.perf_counter()
assert library.fusee_load(sys.argv[2].encode(), None, byref(model)) == 0
loaded = time.perf_counter()
library.fusee_input_type.restype = POINTER(Tensor)
x = Tensor.from_buffer_copy(library.fusee_input_type(model, c_size_t(0))[0])
x.data = zeros(8 * math.prod(x.shape[: x.rank]))
allocate = ctypes.CFUNCTYPE(c_void_p, c_void_p, c_size_t, c_void_p, c_size_t)(lambda *given: zeros(given[3]))
for call in range(5):
    assert library.fusee_run(model, byref(x), c_size_t(1), allocate, None) == 0
    first = first if call else time.perf_counter()
peak = next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(loaded - start, first - loaded, 1024 * int(peak))
"""


def exported(build: Callable[[], Any], folder: str) -> tuple[torch.nn.Module, Any, str]:
    torch.manual_seed(0)
    model, x = build()
    inputs = (x,)
    torch.export.save(torch.export.export(model.eval(), inputs), f"{folder}/model.pt2")
    return model, inputs, f"{folder}/model.pt2"


def archives(workloads: dict[str, Callable[[], Any]], folder: str) -> None:
    print("| workload | load and first call, s | latency, ms | speed against the frozen module | error |")
    for name, build in workloads.items():
        model, inputs, path = exported(build, folder)
        start = time.perf_counter()
        file = called(fusee.load(path), [x.numpy() for x in inputs])
        first = time.perf_counter() - start
        torch.compiler.reset()
        live = compile_and_call(model, inputs, {"freeze": True})
        time_in_turns([file, live], 2)
        ratio, spread = file.speedup_over(live)
        error = relative_error(file.result[0], model(*inputs).numpy())
        print(
            f"| {name} | {first:.2f} | {file.milliseconds:.3g} | {ratio:.2f} ± {spread:.2f} | {error:.0e} |", flush=True
        )


def deployed(workloads: dict[str, Callable[[], Any]], folder: str) -> None:
    print("| workload | weights, MB | file, MB | load, ms | first call, ms | peak memory over weights |")
    for name, build in workloads.items():
        model, _, path = exported(build, folder)
        weights = sum(parameter.nbytes for parameter in model.parameters())
        file = Path(folder, "model.fusee")
        subprocess.run(
            [Path(sys.executable).with_name("fusee"), "compile", path, "-o", file], check=True, capture_output=True
        )
        command = [
            sys.executable,
            "-S",
            "-c",
            DEPLOYED,
            str(ROOT / "build/dev/src/api/c/libfusee_runtime.so"),
            str(file),
        ]
        runs = [map(float, subprocess.check_output(command).split()) for _ in range(3)]
        load, first, peak = map(statistics.median, zip(*runs, strict=True))
        sizes = f"{weights / 1e6:.0f} | {file.stat().st_size / 1e6:.0f}"
        print(f"| {name} | {sizes} | {1e3 * load:.1f} | {1e3 * first:.0f} | {peak / weights:.2f} |")


def lengths() -> None:
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    repository = "Xenova/all-MiniLM-L6-v2"
    tokenizer = Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json"))
    tokenizer.no_padding()
    tokens = tokenizer.encode(" ".join([SENTENCE] * 6)).ids
    calls = [numpy.array([[*tokens[: length - 1], tokens[-1]]]) for length in range(5, 105, 2)]
    feeds = [[ids, numpy.ones_like(ids), numpy.zeros_like(ids)] for ids in calls]

    print("| file | compiles | largest error | least cosine | speed against static shapes: mean, least |")
    for name in ("model", "model_quantized"):
        path = hf_hub_download(repository, f"onnx/{name}.onnx")
        model, session = fusee.load(path), onnxruntime.InferenceSession(path)
        compiles, errors, cosines, ratios = set(), [], [], []
        for feed in feeds:
            before = fusee.reports()[-1:]
            actual = model(*feed)[0]
            compiles |= {report.name for report in fusee.reports()[-1:] if report not in before}
            expected = session.run(None, {port.name: x for port, x in zip(model.inputs, feed, strict=True)})[0]
            errors.append(relative_error(actual, expected))
            cosines.append((actual * expected).sum() / numpy.linalg.norm(actual) / numpy.linalg.norm(expected))
        for feed in feeds:
            fixed = fusee.load(path, shape={port.name: feed[0].shape for port in model.inputs})
            varying, static = called(model, feed), called(fixed, feed)
            time_in_turns([varying, static], 0)
            ratios.append(varying.speedup_over(static)[0])
        speeds = f"{statistics.geometric_mean(ratios):.2f}, {min(ratios):.2f}"
        print(f"| {name} | {len(compiles)} | {max(errors):.0e} | {min(cosines):.4f} | {speeds} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["archives", "deployed", "lengths"])
    parser.add_argument("workloads", nargs="*", default=suite.STANDARD, help="models of the standard suite")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        if arguments.table == "lengths":
            return lengths()
        chosen = {name: getattr(suite, name) for name in arguments.workloads}
        return (archives if arguments.table == "archives" else deployed)(chosen, folder)


if __name__ == "__main__":
    main()
