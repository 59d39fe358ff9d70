"""Compiles one model in several ways, and times them in turns within one process."""

import random
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

import fusee
from fusee import _native

TUNING_SPANS = ("tune", "load tuning results")


@dataclass
class Compiled:
    call: Callable[[], Any]
    result: Any
    report: Any
    tuning_seconds: float
    times: list[float] = field(default_factory=list)

    @property
    def milliseconds(self) -> float:
        return 1e3 * statistics.median(self.times)

    def speedup_over(self, other: "Compiled") -> tuple[float, float]:
        """The median ratio of times from the same round, and half the width of its 95% confidence interval."""
        ratios = sorted(theirs / ours for ours, theirs in zip(self.times, other.times, strict=True))
        outside = max(round(len(ratios) / 2 - 0.98 * len(ratios) ** 0.5) - 1, 0)
        return statistics.median(ratios), (ratios[-1 - outside] - ratios[outside]) / 2


def compile_and_call(model: Callable[..., Any], inputs: Sequence[Any], options: Mapping[str, object]) -> Compiled:
    compiled = torch.compile(model, backend="fusee", fullgraph=True, options={"fallback": "error", **options})
    with _native.Timeline() as timeline:
        result = compiled(*inputs)
    seconds = sum(event.duration_ns for event in timeline.events() if event.name in TUNING_SPANS) / 1e9
    return Compiled(lambda: compiled(*inputs), result, fusee.reports()[-1], seconds)


def called(model: Callable[..., Any], inputs: Sequence[Any]) -> Compiled:
    """For what `torch.compile` has no part in."""
    model(*inputs)
    return Compiled(lambda: model(*inputs), model(*inputs), None, 0)


def relative_error(actual: Any, expected: Any) -> float:
    return float(abs(actual - expected).max() / abs(expected).max())


def time_in_turns(ways: Sequence[Compiled], seconds: float) -> None:
    """A turn is one call to bring the weights back into the cache, and then at least 5 ms of calls."""
    end = time.perf_counter() + seconds
    while len(ways[0].times) < 15 or time.perf_counter() < end:
        for way in random.sample(ways, len(ways)):
            if not way.times or way.times[-1] < 0.02:
                way.call()
            calls, start = 0, time.perf_counter()
            while calls == 0 or time.perf_counter() - start < 0.005:
                way.call()
                calls += 1
            way.times.append((time.perf_counter() - start) / calls)


def serve(way: Compiled, seconds: float) -> float:
    """Calls for so long, which pays for tuning. Returns the 99th percentile of the latency over its median.

    Tuning lowers the median, so each latency is divided by that of the hundred calls around it.
    """
    latencies, end = [], time.perf_counter() + seconds
    while (start := time.perf_counter()) < end:
        way.call()
        latencies.append(time.perf_counter() - start)
    ratios: list[float] = []
    for first in range(0, len(latencies), 100):
        nearby = latencies[first : first + 100]
        median = statistics.median(nearby)
        ratios += [latency / median for latency in nearby]
    return statistics.quantiles(ratios, n=100)[-1]
