"""Compares the efforts on frozen models of the standard suite: none, max, and the default after some time of calls.

The exit code is 1 if bits differ.
"""

import argparse
import statistics
import sys
import tempfile

import torch
from paired import compile_and_call, serve, time_in_turns

from fusee._tools import suite


@torch.no_grad()
def compare(name: str, serving_seconds: float, seconds: float) -> tuple[list[float], bool]:
    torch.compiler.reset()
    torch.manual_seed(0)
    model, x = getattr(suite, name)()
    with tempfile.TemporaryDirectory() as folder:
        ways = none, most, default = [
            compile_and_call(model.eval(), [x], {"freeze": True, "effort": effort, "cache_dir": f"{folder}/{effort}"})
            for effort in ("none", "max", "default")
        ]
        tail = serve(default, serving_seconds)
        time_in_turns(ways, seconds)

    same = all(torch.equal(way.call(), none.result) for way in ways)
    speedups = [way.speedup_over(none) for way in (default, most)]
    cells = [name, f"{none.milliseconds:.3g}", *(f"{gain:.3f} ± {error:.3f}" for gain, error in speedups)]
    cells += [f"{tail:.2f}", f"{most.tuning_seconds:.1f}", "same" if same else "DIFFERENT"]
    print("|", " | ".join(cells), "|", flush=True)
    return [gain for gain, _ in speedups], same


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", metavar="MODEL", help="such as minilm")
    parser.add_argument("--serve", type=float, default=60, help="the seconds of calls that pay for the default effort")
    parser.add_argument("--seconds", type=float, default=9, help="to time each model for")
    arguments = parser.parse_args()

    titles = ["model", "none, ms", "default", "max", "99th percentile over median", "max, s", "bits"]
    print("|", " | ".join(titles), "|\n|---|" + "--:|" * (len(titles) - 1))
    results = [compare(name, arguments.serve, arguments.seconds) for name in arguments.models]
    means = [statistics.geometric_mean(column) for column in zip(*(gains for gains, _ in results), strict=True)]
    print("| geometric mean | | {:.3f} | {:.3f} | | | |".format(*means))
    return int(not all(same for _, same in results))


if __name__ == "__main__":
    sys.exit(main())
