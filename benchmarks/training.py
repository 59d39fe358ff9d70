"""Times a forward and a backward pass of one model under each engine, in turns within one process.

With a single engine, the peak memory is that engine's.
"""

import argparse
import resource
import statistics
import time
from typing import Any

import torch

from fusee._tools import suite


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="one of the standard suite, such as minilm")
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--engines", nargs="+", default=["eager", "inductor", "fusee"])
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    torch.manual_seed(0)
    model, example = getattr(suite, arguments.model)()
    x = example[torch.arange(arguments.batch_size) % len(example)]
    calls = {name: model if name == "eager" else torch.compile(model, backend=name) for name in arguments.engines}

    def seconds_of(call: Any) -> float:
        start = time.perf_counter()
        torch.autograd.grad(call(x).square().mean(), [*model.parameters()], allow_unused=True)
        return time.perf_counter() - start

    rounds = [[seconds_of(call) for call in calls.values()] for _ in range(2 + arguments.rounds)]
    for name, times in zip(calls, zip(*rounds[2:], strict=True), strict=True):
        print(f"{name:<10}{1e3 * statistics.median(times):8.1f} ms")
    print(f"The process peaked at {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024} MB.")


if __name__ == "__main__":
    main()
