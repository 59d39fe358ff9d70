"""Compares the efforts none, default and max on frozen models: speed, bits, time spent tuning, and the roofline.

FILE defines WORKLOADS, which maps names to functions that return (model, inputs). The exit code is 1 if bits differ.
"""

import argparse
import re
import runpy
import statistics
import sys
import tempfile
from collections.abc import Callable
from typing import Any

import torch
from paired import Compiled, compile_and_call, time_in_turns

EFFORTS = ("none", "default", "max")


def shares(way: Compiled) -> list[float]:
    """Of the roofline, and of the kernels' time that tuning reached."""
    found = re.search(r"at ([0-9.]+)% of the roofline. Tuning had reached ([0-9.]+)%", str(way.report.kernels()))
    assert found is not None
    return [float(share) for share in found.groups()]


@torch.no_grad()
def compare(name: str, build: Callable[[], Any], seconds: float) -> tuple[list[float], bool]:
    torch.compiler.reset()
    torch.manual_seed(0)
    model, inputs = build()
    with tempfile.TemporaryDirectory() as folder:

        def compile_with(effort: str) -> Compiled:
            options = {"freeze": True, "effort": effort, "cache_dir": f"{folder}/{effort}"}
            return compile_and_call(model.eval(), inputs, options)

        ways = none, default, most = [compile_with(effort) for effort in EFFORTS]
        # The roofline is the machine at its best, so it is compared with the kernels at theirs.
        roofline = 0.0
        for _ in range(3):
            time_in_turns(ways, seconds / 3)
            roofline = max(roofline, shares(none)[0])
        reached = shares(default)[1]
        torch.compiler.reset()
        settled = compile_with("default")

    same = len({way.result.numpy().tobytes() for way in (*ways, settled)}) == 1
    speedups = [way.speedup_over(none) for way in (default, most)]
    cells = [name, f"{none.milliseconds:.3g}", f"{roofline:.0f}%", *(f"{x:.3f} ± {error:.3f}" for x, error in speedups)]
    cells += [f"{reached:.0f}%", *(f"{way.tuning_seconds:.3f}" for way in (default, settled, most))]
    print("|", " | ".join([*cells, "same" if same else "DIFFERENT"]), "|", flush=True)
    return [roofline, speedups[0][0], speedups[1][0]], same


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", metavar="FILE")
    parser.add_argument("--only", nargs="+", metavar="NAME")
    parser.add_argument("--seconds", type=float, default=12, help="to time each workload for")
    arguments = parser.parse_args()
    workloads = runpy.run_path(arguments.file)["WORKLOADS"]

    titles = [
        "workload",
        "none, ms",
        "roofline",
        "default",
        "max",
        "default reached",
        "default, s",
        "settled, s",
        "max, s",
        "bits",
    ]
    print("|", " | ".join(titles), "|\n|---|" + "--:|" * (len(titles) - 1))
    results = [compare(name, workloads[name], arguments.seconds) for name in arguments.only or workloads]
    means = [statistics.geometric_mean(column) for column in zip(*(figures for figures, _ in results), strict=True)]
    print("| geometric mean | | {:.0f}% | {:.3f} | {:.3f} | | | | | |".format(*means))
    return int(not all(same for _, same in results))


if __name__ == "__main__":
    sys.exit(main())
