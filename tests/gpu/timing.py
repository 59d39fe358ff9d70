"""usage: timing.py DEVICE SECONDS PATTERN. Times workloads in bfloat16 under eager, Inductor and Fusee, for check.py.

With the device "cpu", which is the emulated GPU, it runs small ones and shows no times.
"""

import functools
import importlib.util
import re
import statistics
import sys
import time
import traceback
import types

import torch
from torch import nn
from torch.nn import functional

import fusee
import gpu_cases
from fusee._tools import suite

DEVICE = sys.argv[1]
IS_EMULATED = DEVICE == "cpu"
ROUNDS, CALLS = (1, 1) if IS_EMULATED else (7, 30)
# What torch.compile is given. The last comes after Inductor has filled its caches, so its first call is not shown.
ENGINES = {"Fusee": {"backend": "fusee"}}
if not IS_EMULATED:
    ENGINES |= {"Inductor": {}, "Inductor with graphs": {"mode": "reduce-overhead"}}


def scaled(size):
    return max(size // 32, 1) if IS_EMULATED else size


def normal(*shape):
    return torch.randn(*map(scaled, shape), device=DEVICE)


def tokens(batch, length):
    return torch.randint(99, (scaled(batch), scaled(length)))


def images(batch):
    return normal(batch, 1, 224, 224).repeat(1, 3, 1, 1)


def transformer(width, heads, layers, llama=False):
    return gpu_cases.transformer(scaled(width), scaled(heads), scaled(layers), llama=llama)


def small_mlp():
    return nn.Sequential(nn.Linear(32, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 8))


def norm_gelu_softmax(x, residual):
    return functional.gelu(functional.layer_norm(x + residual, x.shape[-1:])).softmax(-1)


class WithLoss(nn.Sequential):
    """Its result is a loss, whose gradients are timed with it."""

    def forward(self, x):
        logits = super().forward(x).flatten(0, -2)
        return functional.cross_entropy(logits.float(), torch.arange(len(logits), device=x.device) % logits.shape[1])


def with_gradients(model, compiled):
    def step(*inputs):
        torch.compiler.cudagraph_mark_step_begin()
        with torch.enable_grad():
            loss = compiled(*inputs)
            torch.autograd.grad(loss, list(model.parameters()), allow_unused=True)
        return loss.detach()

    return step


def groups():
    """By title, the workloads. Each is a function that gives the callable, and then its inputs."""
    has_suite = not IS_EMULATED and importlib.util.find_spec("transformers")
    yield (
        "small batches",
        {
            **{name: getattr(suite, name) for name in (suite.STANDARD if has_suite else ())},
            "small_mlp": lambda: (small_mlp(), torch.randn(1, 32)),
            "norm_gelu_softmax": lambda: (norm_gelu_softmax, normal(1024, 1024), normal(1024, 1024)),
        },
    )
    yield (
        "few layers",
        {
            "one token of Llama": lambda: (transformer(2048, 32, 4, llama=True), tokens(1, 1)),
            "small BERT": lambda: (transformer(128, 2, 4), tokens(1, 64)),
            "BERT, 32 x 256": lambda: (transformer(768, 12, 4), tokens(32, 256)),
            "Llama, 1,024 tokens": lambda: (transformer(2048, 32, 4, llama=True), tokens(1, 1024)),
            "ResNet, 32 images": lambda: (
                gpu_cases.residual_network(scaled(64), 3),
                images(32),
            ),
        },
    )
    yield (
        "training",
        {
            "training Llama": lambda: (
                WithLoss(transformer(1024, 16, 2, llama=True), nn.Linear(scaled(1024), scaled(32000))),
                tokens(8, 1024),
            ),
            "training ResNet": lambda: (WithLoss(gpu_cases.residual_network(scaled(64), 3)), images(64)),
        },
    )
    yield (
        "bound by memory",
        {
            name: lambda function=function: (function, normal(16384, 4096), normal(4096))
            for name, function in gpu_cases.MEMORY_BOUND.items()
        },
    )


def with_own_code(function):
    """Dynamo keeps graphs with the code object, so engines that shared one would test each other's guards."""

    def call(*inputs):
        return function(*inputs)

    return types.FunctionType(call.__code__.replace(), globals(), closure=call.__closure__)


def seconds_of(calls):
    wait = (lambda: None) if IS_EMULATED else torch.cuda.synchronize
    wait()
    start = time.perf_counter()
    for call in calls:
        call()
    wait()
    return (time.perf_counter() - start) / len(calls)


def median_seconds(functions, inputs):
    """For each function. They take turns, and the calls go through the inputs."""
    calls = {
        name: [functools.partial(f, *inputs[i % len(inputs)]) for i in range(CALLS)] for name, f in functions.items()
    }
    rounds = [{name: seconds_of(each) for name, each in calls.items()} for _ in range(ROUNDS)]
    return {name: statistics.median(each[name] for each in rounds) for name in functions}


def print_row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def measure(name, workload, copy_rate):
    """Prints a row. Returns Fusee's speed over each kind of Inductor, and then that of its first call."""
    function, *example = workload()
    trains = isinstance(function, WithLoss)
    as_step = functools.partial(with_gradients, function) if trains else lambda compiled: compiled
    if isinstance(function, nn.Module):
        function.to(DEVICE, torch.bfloat16).train(trains)
    example = [x.to(DEVICE, torch.bfloat16 if x.is_floating_point() else x.dtype) for x in example]
    inputs = [[x.roll(shift, -1) for x in example] for shift in range(3)]
    expected = as_step(function)(*inputs[1])  # It also loads cuBLAS and cuDNN, for which no engine then pays.

    functions, first = {"eager": as_step(function)}, {}
    for engine, keywords in ENGINES.items():
        functions[engine] = as_step(torch.compile(with_own_code(function), dynamic=False, **keywords))
        first[engine] = seconds_of([functools.partial(functions[engine], *inputs[0])])
    gpu_cases.assert_near(functions["Fusee"](*inputs[1]), expected, 5e-2)
    seconds = median_seconds(functions, inputs)
    if IS_EMULATED:
        print(f"{name} agrees with eager")
        return None

    ratios = [seconds[peer] / seconds["Fusee"] for peer in list(ENGINES)[1:]]
    share = (example[0].nbytes + expected.nbytes) / seconds["Fusee"] / copy_rate
    print_row(
        name,
        *(f"{1e6 * each:.0f}" for each in seconds.values()),
        *(f"{ratio:.2f}" for ratio in ratios),
        *(f"{first[engine]:.1f}" for engine in ("Fusee", "Inductor")),
        f"{share:.0%}" if name in gpu_cases.MEMORY_BOUND else "",
    )
    for row in fusee.reports()[-1].fusions(measure=False).rows:
        if "against the cost model" in row["reason"]:
            print(f"Measurement overturned {row}")
    return *ratios, first["Inductor"] / first["Fusee"]


def main():
    deadline = time.monotonic() + float(sys.argv[2])
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    large = normal(16384, 4096)
    copy_rate = 2 * large.nbytes / median_seconds({"copy": torch.clone}, [[large]])["copy"]
    for keywords in ENGINES.values():  # No workload pays for imports, or for starting Inductor's workers.
        torch.compile(with_own_code(torch.sin), **keywords)(large[0])
    if not IS_EMULATED:
        print(
            f"A copy moves {copy_rate / 1e9:.0f} GB/s. Microseconds a call, in medians of {ROUNDS} rounds of {CALLS}:"
        )
        print_row(
            "",
            "eager",
            *ENGINES,
            "over Inductor",
            "over that with graphs",
            "first: Fusee, s",
            "Inductor, s",
            "of a copy",
        )
    failures = 0
    for title, workloads in groups():
        rows = []
        for name, workload in workloads.items():
            if not re.search(sys.argv[3], name):
                continue
            if time.monotonic() > deadline:
                print(f"No time was left for {name}")
                continue
            torch.compiler.reset()
            try:
                rows.append(measure(name, workload, copy_rate))
            except Exception:
                failures += 1
                print(f"FAILED {name}\n{traceback.format_exc(limit=-3)}", flush=True)
        if rows and not IS_EMULATED:
            plain, with_graphs, sooner = map(statistics.geometric_mean, zip(*rows, strict=True))
            print(f"Geometric means for {title}: {plain:.2f}, {with_graphs:.2f}, and {sooner:.1f} for first calls")
    return int(failures > 0)


sys.exit(main())
