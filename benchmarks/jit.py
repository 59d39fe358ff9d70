"""Two measurements of fusee.jit.

`warm` times the first two calls of a model of the standard suite, in new processes that share a cache.
`shapes` takes the pretrained all-MiniLM-L6-v2 through 200 pairs of batch size and length, three times. Before
each call of the third pass, its shape is warmed up with two calls.
"""

import argparse
import importlib
import multiprocessing
import os
import random
import statistics
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch


def resident_megabytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") >> 20


def first_calls(name: str, engine: str) -> tuple[float, float, int]:
    """Also counts the kernels that were compiled or timed."""
    from fusee import _native
    from fusee._tools import suite

    torch.set_grad_enabled(False)
    model, x = getattr(suite, name)()
    model.eval()(x)  # As in the first call of any engine, PyTorch has set itself up.
    with _native.Timeline() as timeline:
        start = time.perf_counter()
        call = model if engine == "eager" else importlib.import_module("fusee").jit(model, freeze=True)
        call(x)
        middle = time.perf_counter()
        call(x)
        end = time.perf_counter()
    return middle - start, end - middle, sum(event.name in ("llvm", "tune") for event in timeline.events())


def warm(name: str) -> None:
    engines = ["fusee-jit"] + ["eager", "fusee-jit"] * 3
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        runs = list(pool.map(first_calls, [name] * len(engines), engines))
    for label, chosen in (("cold cache", runs[:1]), ("eager", runs[1::2]), ("warm cache", runs[2::2])):
        first, second, work = zip(*chosen, strict=True)
        times = f"first call {statistics.median(first):.2f} s, second {statistics.median(second):.2f} s"
        print(f"{label:<12}{times}, {max(work)} compiles and tunings")


def shapes(engine: str) -> None:
    from transformers import AutoModel

    import fusee

    torch.set_grad_enabled(False)
    model: Any = AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2").eval()
    options: dict[str, Any] = {"freeze": True, "fallback": "error"}
    jitted: Any = fusee.jit(model, **options)
    if engine == "torch.compile":
        jitted = torch.compile(model, backend="fusee", dynamic=True, options=options)
    pairs = random.Random(0).sample([(batch, length) for batch in range(1, 9) for length in range(4, 65)], 200)
    warnings.filterwarnings("error", "Fusee")
    for label in ("new shapes", "again", "warmed up"):
        seconds, errors, memory = [0.0, 0.0], [], []
        for batch, length in pairs:
            kept = torch.randint(1, length + 1, (batch, 1)).index_fill(0, torch.tensor(0), length)
            inputs = {"input_ids": torch.randint(1000, 9000, (batch, length))}
            inputs["attention_mask"] = (torch.arange(length) < kept).long()
            for _ in range(2 if label == "warmed up" else 0):
                jitted(**inputs)
            results = []
            for i, call in enumerate((model, jitted)):
                start = time.perf_counter()
                results.append(call(**inputs).last_hidden_state)
                seconds[i] += time.perf_counter() - start
            errors.append(float((results[0] - results[1]).abs().max() / results[0].abs().max()))
            memory.append(resident_megabytes())
        print(
            f"{label:<12}eager {seconds[0]:.1f} s, {engine} {seconds[1]:.1f} s, {len(fusee.reports())} programs, "
            f"error {max(errors):.0e}, MB after every 50 calls: {memory[49::50]}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measurement", choices=["warm", "shapes"])
    parser.add_argument("--model", default="bert_base", help="for warm")
    parser.add_argument("--engine", choices=["fusee.jit", "torch.compile"], default="fusee.jit", help="for shapes")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache:
        os.environ["FUSEE_CACHE_DIR"] = cache
        if arguments.measurement == "warm":
            warm(arguments.model)
        else:
            shapes(arguments.engine)


if __name__ == "__main__":
    main()
