"""Prints Fusee's own share of a first call, by stage: the median over fresh processes. Needs transformers.

The share is everything between AOTAutograd handing over a graph and Fusee returning a callable. Weights are packed,
and kernels tuned, when that is first called. Each process starts with no tuning results.
"""

import argparse
import multiprocessing
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor

import torch
import transformers

from fusee import _native

Stage = tuple[str, ...]  # A span's name, after those of the spans around it.


def by_stage(events: Sequence[_native.Event], depth: int) -> dict[Stage, float]:
    """Seconds on the calling thread, in order of starting. Other threads work only while it waits."""
    caller = next(event.thread for event in events if event.name == "fusee")
    seconds: dict[Stage, float] = defaultdict(float)
    around: list[_native.Event] = []
    for event in sorted(events, key=lambda event: (event.start_ns, -event.duration_ns)):
        if event.thread != caller:
            continue
        around = [outer for outer in around if outer.start_ns + outer.duration_ns > event.start_ns]
        if not around and event.name not in ("fusee", "first run"):
            continue
        around.append(event)
        if len(around) <= depth:
            seconds[tuple(span.name for span in around)] += event.duration_ns / 1e9
    return dict(seconds)


@torch.no_grad()
def measure(arguments: argparse.Namespace) -> dict[Stage, float]:
    model_class = getattr(transformers, arguments.model)
    model = model_class(model_class.config_class(use_cache=False)).eval()
    if model.main_input_name == "pixel_values":
        example = torch.randn(arguments.batch, 3, 224, 224)
    else:
        example = torch.randint(1, 1000, (arguments.batch, arguments.length))
    with tempfile.TemporaryDirectory() as cache:
        options = {"freeze": arguments.freeze, "fallback": "error", "cache_dir": cache}
        compiled = torch.compile(model, backend="fusee", options=options)
        with _native.Timeline() as timeline:
            start = time.perf_counter()
            compiled(example)
            first_call = time.perf_counter() - start
    return by_stage(timeline.events(), arguments.depth) | {("whole first call",): first_call}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("model", nargs="?", default="BertModel", help="a transformers class, at its default size")
    parser.add_argument("--freeze", action="store_true")
    parser.add_argument("--batch", type=int, default=1, help="inputs in a batch")
    parser.add_argument("--length", type=int, default=128, help="tokens in an input")
    parser.add_argument("--runs", type=int, default=3, help="fresh processes")
    parser.add_argument("--depth", type=int, default=2, help="levels of stages to show")
    arguments = parser.parse_args()

    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        runs = list(pool.map(measure, [arguments] * arguments.runs))
    for stage in runs[0]:
        label = "  " * (len(stage) - 1) + stage[-1]
        print(f"{label:<40}{1e3 * statistics.median(run.get(stage, 0) for run in runs):9.1f} ms")


if __name__ == "__main__":
    main()
