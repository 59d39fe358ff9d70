"""Compares the memory of each OpInfo entry with eager's, forward and backward, at a large size.

A sample is enlarged along those of its sizes that eager lets grow. A run's memory is its inputs and the rise of the
process's peak, compiling included. The exit code is 1 if a native entry takes over three times eager's.
"""

import argparse
import ctypes
import itertools
import multiprocessing
import os
import re
import resource
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from op_info import LAPACK_FFT_SPARSE, Case, name_of, op_db, prepare_torch, supports
from torch.utils._pytree import tree_leaves, tree_map

LARGE_BYTES = 16 << 20
LONGEST_SECONDS = 0.2
MOST_RATIO = 3
TIMED_OUT = "it crashed, or took over a minute with eager's runs"


def bytes_in(tree):
    return sum(x.nbytes for x in tree_leaves(tree) if isinstance(x, torch.Tensor))


def enlarged(sample, sizes, factor):
    """Repeats each tensor along its axes that have one of these sizes."""

    def enlarge(x):
        if not isinstance(x, torch.Tensor):
            return x
        repeats = [factor if size in sizes else 1 for size in x.shape]
        return x.detach().repeat(repeats).requires_grad_(x.requires_grad)

    return tree_map(enlarge, sample)


def step(function, sample):
    results = function([sample])
    outputs = [y for y in tree_leaves(results) if getattr(y, "requires_grad", False)]
    inputs = [x for x in tree_leaves(sample) if getattr(x, "requires_grad", False)]
    if outputs:
        torch.autograd.grad(outputs, inputs, [torch.ones_like(y) for y in outputs], allow_unused=True)
    return results


def grown(case, sample, sizes):
    """Doubles the sizes until the run is large or slow. None if eager refuses."""
    for factor in (2**power for power in range(1, 23)):
        try:
            larger, start = enlarged(sample, sizes, factor), time.perf_counter()
            total = bytes_in([larger, step(case.eager, larger)])
        except Exception:
            return None
        if total >= LARGE_BYTES or time.perf_counter() - start > LONGEST_SECONDS:
            return larger if total >= LARGE_BYTES / 4 else None
    return None


def large_sample(case):
    for sample in sorted(case.samples(12, 0), key=bytes_in, reverse=True)[:3]:
        sizes = sorted({size for x in tree_leaves(sample) if isinstance(x, torch.Tensor) for size in x.shape} - {0, 1})
        subsets = (each for count in range(len(sizes), 0, -1) for each in itertools.combinations(sizes, count))
        for subset in itertools.islice(subsets, 16):
            if larger := grown(case, sample, subset):
                return larger
    return None


def peak_bytes(function, sample):
    def status(key):
        return int(re.search(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) << 10

    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = status("VmRSS")
    step(function, sample)
    return bytes_in(sample) + status("VmHWM") - before


def measure(entry, pipe):
    """Sends eager's bytes and Fusee's, or None for an entry that is not native or has no large sample."""
    resource.setrlimit(resource.RLIMIT_DATA, (8 << 30, 8 << 30))
    torch.set_num_threads(1)
    case = Case(entry, "gradients" if supports(entry, "gradients") else "float32")
    sample = large_sample(case)
    if sample is None:
        return pipe.send(None)
    # A fork leaves the pages of the compiler and of AOTAutograd unmapped.
    torch.compile(lambda x: x.uniform_().exp().sum(), backend="fusee")(torch.ones(99))
    eager = peak_bytes(case.eager, sample)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Fusee")
        try:
            ours = peak_bytes(torch.compile(case.eager, backend="fusee", fullgraph=True, dynamic=False), sample)
        except Exception as error:
            return pipe.send((eager, float("inf")) if re.search("[Mm]emory|alloc", repr(error)) else None)
    return pipe.send((eager, ours))


def measure_in_child(entry):
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    process = context.Process(target=measure, args=(entry, theirs))
    process.start()
    process.join(60)
    process.kill()
    return ours.recv() if ours.poll() else TIMED_OUT


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("filter", nargs="?", default="", help="a regular expression for the entries' names")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    arguments = parser.parse_args()
    entries = [entry for entry in op_db if supports(entry, "float32") and re.search(arguments.filter, name_of(entry))]
    entries = [entry for entry in entries if not LAPACK_FFT_SPARSE.match(name_of(entry))]
    prepare_torch()
    measured = over = 0
    with ThreadPoolExecutor(arguments.jobs) as pool:
        for entry, peaks in zip(entries, pool.map(measure_in_child, entries), strict=True):
            measured += isinstance(peaks, tuple)
            if peaks == TIMED_OUT:
                print(f"{name_of(entry)}: {TIMED_OUT}", flush=True)
            elif peaks and peaks[1] > MOST_RATIO * peaks[0]:
                over += 1
                print(f"{name_of(entry)}: {peaks[1] / 1e6:.0f} MB, where eager takes {peaks[0] / 1e6:.0f}", flush=True)
    print(
        f"{measured} of {len(entries)} entries are native at a large size; {over} take over {MOST_RATIO} times eager's"
    )
    return int(over > 0)


if __name__ == "__main__":
    sys.exit(main())
