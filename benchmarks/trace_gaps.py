"""Traces the first call of each workload, and prints how much of it the trace leaves unexplained.

Fusee's part is the spans "fusee" and "first run". Its largest leaf is the longest span there that has no children, and
is neither a pause nor a part of one kernel or one measurement. With --overhead, it also times the first call with and
without a trace, in turns, and prints the median ratio. Each call is in a process of its own.
"""

import argparse
import json
import multiprocessing
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from fusee._tools import suite


@dataclass
class Span:
    name: str
    kind: str
    start: float
    length: float
    children: list["Span"] = field(default_factory=list)

    def walk(self, *, stop_at: tuple[str, ...] = ()) -> Iterator["Span"]:
        if self.kind not in stop_at:
            yield self
            for child in self.children:
                yield from child.walk(stop_at=stop_at)

    def gaps(self) -> float:
        return sum(span.length - sum(child.length for child in span.children) for span in self.walk() if span.children)


def read_first_call(path: Path) -> Span:
    events = [event for event in json.loads(path.read_text())["traceEvents"] if event["ph"] == "X"]
    events.sort(key=lambda event: (event["ts"], -event["dur"]))
    around: list[Span] = []
    for event in (event for event in events if event["tid"] == events[0]["tid"]):
        span = Span(event["name"], event["cat"], event["ts"], event["dur"])
        while len(around) > 1 and around[-1].start + around[-1].length <= span.start:
            around.pop()
        if around:
            around[-1].children.append(span)
        around.append(span)
    return around[0]


def first_call(model: Callable[..., Any], inputs: tuple[Any, ...], options: dict[str, Any]) -> float:
    """Its seconds. A fork gives it a process in which nothing has been compiled."""
    context = multiprocessing.get_context("fork")
    seconds = context.Value("d")

    def call() -> None:
        torch.set_num_threads(threads)
        with tempfile.TemporaryDirectory() as cache, torch.no_grad():
            compiled = torch.compile(model, backend="fusee", options={**options, "cache_dir": cache})
            start = time.perf_counter()
            compiled(*inputs)
            seconds.value = time.perf_counter() - start

    threads = multiprocessing.cpu_count()
    process = context.Process(target=call)
    process.start()
    process.join()
    assert process.exitcode == 0
    return seconds.value


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=suite.STANDARD, help="models of the standard suite")
    parser.add_argument("--option", action="append", default=[], metavar="NAME=VALUE")
    parser.add_argument("--overhead", type=int, default=0, metavar="PAIRS")
    arguments = parser.parse_args()
    options = dict(option.split("=", 1) for option in arguments.option)

    torch.set_num_threads(1)  # OpenMP's threads do not survive a fork.
    print(f"{'':<20}{'first call':>11}{'traced':>8}{'gaps':>7}{'Fusee':>10}{'gaps':>7}  largest leaf")
    for name in arguments.workloads:
        model, x = getattr(suite, name)()
        inputs = (x,)
        model.eval()
        with tempfile.TemporaryDirectory() as folder:
            traced = {**options, "trace": Path(folder, "trace.json")}
            seconds = first_call(model, inputs, traced)
            whole = read_first_call(traced["trace"])
            ratios = [
                first_call(model, inputs, traced) / first_call(model, inputs, options)
                for _ in range(arguments.overhead)
            ]
        own = [span for span in whole.walk() if span.name in ("fusee", "first run")]
        total = sum(span.length for span in own)
        inner = [span for part in own for span in part.walk(stop_at=("kernel", "measurement", "pause"))]
        leaf = max((span for span in inner if not span.children), key=lambda span: span.length)
        print(
            f"{name:<20}{seconds:>9.2f} s{whole.length / 1e6 / seconds:>8.1%}{whole.gaps() / whole.length:>7.1%}"
            f"{total / 1e3:>7.0f} ms{sum(span.gaps() for span in own) / total:>7.2%}"
            f"  {leaf.length / total:.1%} ({leaf.name})"
            + (f"; with a trace {statistics.median(ratios):.3f} times as long" if ratios else ""),
            flush=True,
        )


if __name__ == "__main__":
    main()
