"""The inlining stress test, from Python: ten functions that call each other, called 1,000 times on ten floats.

Prints the first call's time under each back end, as the median over fresh processes. The back end "eager" is Dynamo
alone, and "fusee-jit" includes importing Fusee.
`build` also serves `fusee gate run inlining=benchmarks/inlining.py:build`.
"""

import argparse
import importlib
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import TypeAlias

import torch

Function: TypeAlias = Callable[[torch.Tensor], torch.Tensor]


def calling(inner: Function) -> Function:
    return lambda x: inner(x)


def build(calls: int = 1000) -> tuple[Function, torch.Tensor]:
    def add_one(x: torch.Tensor) -> torch.Tensor:
        return x + 1

    chain: Function = add_one
    for _ in range(9):
        chain = calling(chain)

    def model(x: torch.Tensor) -> torch.Tensor:
        for _ in range(calls):
            x = chain(x)
        return x

    return model, torch.ones(10)


def build_small() -> tuple[Function, torch.Tensor]:
    return build(10)


def first_call(backend: str) -> float:
    model, x = build()
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(TORCHINDUCTOR_CACHE_DIR=cache, FUSEE_CACHE_DIR=cache)
        compiled = None if backend == "fusee-jit" else torch.compile(model, backend=backend, fullgraph=True)
        start = time.perf_counter()
        result = (compiled or importlib.import_module("fusee").jit(model))(x)
        seconds = time.perf_counter() - start
    assert torch.equal(result, model(x))
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backends", nargs="*", default=["eager", "aot_eager", "fusee", "fusee-jit", "inductor"])
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        seconds = list(pool.map(first_call, arguments.backends * arguments.runs))
    for position, backend in enumerate(arguments.backends):
        print(f"{backend:<12}{statistics.median(seconds[position :: len(arguments.backends)]):8.3f} s")


if __name__ == "__main__":
    main()
