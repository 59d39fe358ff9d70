"""Checks and times the CUDA back end. It runs from the folder that `make gpu-bundle` packs, and needs only torch.

It prints each failure, and then a table of times beside eager and Inductor. The exit code is 1 after any failure.
"""

import argparse
import collections
import os
import random
import subprocess
import sys
import tempfile
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from torch.utils._pytree import tree_map_only

import gpu_cases

FOLDER = Path(__file__).resolve().parent
IS_EMULATED = os.environ.get("FUSEE_DEVICE") == "cuda"
DEVICE = "cpu" if IS_EMULATED else "cuda"


def run_cases(shard, shards, _deadline):
    failures = 0
    cases = (gpu_cases.ANYWHERE + ([] if IS_EMULATED else gpu_cases.ON_HARDWARE))[shard::shards]
    for case in cases:
        torch.compiler.reset()
        try:
            case(DEVICE)
        except Exception:
            failures += 1
            print(f"FAILED {case.__name__}\n{traceback.format_exc(limit=-3)}")
    print(f"{len(cases)} cases, {failures} failed")
    return failures


def divides_by_zero(case, sample):
    """For integers that is an error on the CPU, and on a GPU the result is unspecified."""
    if case.mode != "int64":
        return False
    try:
        case.eager([tree_map_only(torch.Tensor, lambda x: x.to("cpu", copy=True), sample)])
    except Exception as error:
        return "ZeroDivisionError" in str(error)
    return False


def run_operators(shard, shards, deadline):
    """As many of PyTorch's operator tests as there is time for."""
    import op_info  # It takes seconds.

    op_info.set_up_torch()
    entries = [entry for entry in op_info.op_db if not op_info.LAPACK_FFT_SPARSE.match(op_info.name_of(entry))]
    random.Random(0).shuffle(entries)
    outcomes = collections.Counter()
    for entry in entries[shard::shards]:
        for mode in ("float32", "bfloat16", "float16", "int64", "gradients"):
            case = op_info.Case(entry, mode)
            if not op_info.supports(entry, mode, DEVICE):
                continue
            if time.monotonic() > deadline:
                outcomes["left for lack of time"] += 1
                continue
            samples = [sample for sample in case.samples(3, 0, DEVICE) if not divides_by_zero(case, sample)]
            outcome, cause = case.outcome(samples) if samples else ("", "")
            if outcome in ("wrong", "crashed") and not op_info.group_for(op_info.name_of(entry), mode, outcome, False):
                outcome = "failed"
                print(f"FAILED {op_info.name_of(entry)} {mode}: {cause}")
            if outcome == "mistraced":
                print(f"aot_eager is wrong too: {op_info.name_of(entry)} {mode}: {cause}")
            outcomes[outcome or "with no sample"] += 1
    print(", ".join(f"{count} {outcome}" for outcome, count in outcomes.most_common()))
    return outcomes["failed"]


PARTS = {"cases": run_cases, "operators": run_operators}


def passes(name, command, seconds, **environment):
    """Runs a part in a process of its own, since a kernel that goes wrong ruins the context."""
    try:
        result = subprocess.run(command, capture_output=True, text=True, timeout=seconds, env=os.environ | environment)
    except subprocess.TimeoutExpired:
        print(f"FAILED {name}: it did not end in {seconds} s", flush=True)
        return False
    output = result.stdout + (result.stderr[-2000:] if result.returncode else "")
    print(f"{name}: {output.strip()[-6000:]}", flush=True)
    return result.returncode == 0


def check_all(seconds):
    cores = len(os.sched_getaffinity(0))
    shards = max(cores // 8, 1)
    driver = os.environ.get("FUSEE_CUDA_DRIVER", "libcuda.so.1")
    kernels = [FOLDER / "test_cuda", "--gtest_brief=1", "--gtest_filter=-EmulatedGpu.*"]
    with ThreadPoolExecutor(2 * cores) as pool:
        jobs = []
        for shard in range(shards):
            sharding = {"GTEST_TOTAL_SHARDS": str(shards), "GTEST_SHARD_INDEX": str(shard)}
            jobs.append(pool.submit(passes, "kernels", kernels, 2 * seconds, FUSEE_CUDA_DRIVER=driver, **sharding))
        for part, count in {"cases": shards, "operators": max(cores - 2, 1)}.items():
            for shard in range(count):
                command = [sys.executable, __file__, f"--seconds={seconds}", "--part", part, str(shard), str(count)]
                jobs.append(pool.submit(passes, part, command, 2 * seconds))
    return all(job.result() for job in jobs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--seconds", type=int, default=100, help="for the operator tests; timing gets four times as many"
    )
    parser.add_argument("--only", choices=["checks", "times"])
    parser.add_argument("--workloads", default="", help="a regular expression for the names of those that are timed")
    parser.add_argument("--part", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.part:
        torch.backends.cudnn.allow_tf32 = False  # So that eager is as exact as Fusee.
        part, shard, shards = arguments.part
        return int(PARTS[part](int(shard), int(shards), time.monotonic() + arguments.seconds) > 0)

    if not IS_EMULATED and not torch.cuda.is_available():
        sys.exit("This torch finds no GPU. To try the check on the emulated one, pass --emulated first.")
    print(f"torch {torch.__version__} on {'the emulated GPU' if IS_EMULATED else torch.cuda.get_device_name()}")
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(FUSEE_CACHE_DIR=cache, TORCHINDUCTOR_CACHE_DIR=cache, CUDA_CACHE_DISABLE="1")
        passed = arguments.only == "times" or check_all(arguments.seconds)
        if arguments.only != "checks":
            timing = [sys.executable, FOLDER / "timing.py", DEVICE, str(4 * arguments.seconds), arguments.workloads]
            passed &= subprocess.run(timing).returncode == 0
    print("All passed." if passed else "There were failures.")
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
