"""How near whole models come to the machine's limits, and what they lose when its cores are shared."""

import argparse
import mmap
import os
import statistics
import threading
from typing import Any

import torch
from paired import Compiled, called, time_in_turns
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

import fusee
from fusee import _native
from fusee._tools import suite


def frozen(model: torch.nn.Module, x: torch.Tensor, **options: Any) -> Compiled:
    return called(fusee.jit(model.eval(), freeze=True, fallback="error", **options), [x])


def multiply_adds() -> Compiled:
    """A loop that only the arithmetic units limit, for about a tenth of a second. It returns its operations."""
    return called(_native.compute_at_peak, [torch.get_num_threads(), 2500 * torch.get_num_threads()])


def reading(size: int) -> Compiled:
    """A loop that only reads so many bytes, from huge pages as packed weights are. It returns how many."""
    pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    pages.madvise(mmap.MADV_HUGEPAGE)
    memory = torch.frombuffer(pages, dtype=torch.uint8).fill_(1)
    return called(lambda: _native.read_at_peak(torch.get_num_threads(), memory.data_ptr(), size), [])


def peaks(seconds: float) -> None:
    """Each model takes turns with a loop at the limit, since the speed of a shared machine drifts."""
    print("| workload | ms | limit | share | its best | share of that |\n|---|--:|--:|--:|--:|--:|")
    for name in ("bert_base", "vit_base", "llama_135m"):
        model, x = getattr(suite, name)()
        if name == "llama_135m":
            work = sum(layer.weight.nbytes for layer in model.modules() if isinstance(layer, torch.nn.Linear))
            way, limit, unit = frozen(model, x[:, :1].contiguous()), reading(work), "GB/s"
        else:
            with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
                model(x)
            work = counter.get_total_flops()
            way, limit, unit = frozen(model, x), multiply_adds(), "GFLOP/s"
        time_in_turns([way, limit], seconds)
        share, spread = (ratio * work / limit.result for ratio in way.speedup_over(limit))
        usual, best = (limit.result / choose(limit.times) for choose in (statistics.median, min))
        of_best = 1e3 * work / way.milliseconds / best
        print(
            f"| {name} | {way.milliseconds:.1f} | {usual / 1e9:.3g} {unit} | {share:.0%} ± {spread:.0%}"
            f" | {best / 1e9:.3g} | {of_best:.0%} |",
            flush=True,
        )


def at_once(ways: list[Compiled]) -> None:
    threads = [threading.Thread(target=torch.no_grad()(way.call)) for way in ways]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def sharing(seconds: float) -> None:
    cores = len(os.sched_getaffinity(0))
    print("| case | time, over that with a core for each thread |\n|---|--:|")
    ways = []
    for name in ("minilm", "resnet50", "mobilenet_v2", "llama_135m"):
        model, x = getattr(suite, name)()
        ways.append(frozen(model, x, threads=cores))
        for threads in (cores + 1, 4 * cores):
            alone, crowded = Compiled(ways[-1].call, None, None, 0), frozen(model, x, threads=threads)
            time_in_turns([alone, crowded], seconds)
            print(f"| {name}, {threads} threads | {alone.speedup_over(crowded)[0]:.2f} |", flush=True)
    pair = ways[:2]
    cases = {"in turn": called(lambda: [way.call() for way in pair], []), "at once": called(at_once, [pair])}
    time_in_turns([*pair, *cases.values()], seconds)
    for label, way in cases.items():
        print(f"| minilm and resnet50, {label} | {way.milliseconds / sum(each.milliseconds for each in pair):.2f} |")


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["peaks", "sharing"])
    parser.add_argument("--seconds", type=float, default=4, help="to time each row for")
    arguments = parser.parse_args()
    (peaks if arguments.table == "peaks" else sharing)(arguments.seconds)


if __name__ == "__main__":
    main()
