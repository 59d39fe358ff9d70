"""How near whole models come to the machine's limits, and what they lose when its cores are shared."""

import argparse
import os
import re
import threading
from typing import Any

import torch
from paired import Compiled, called, time_in_turns
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

import fusee
from fusee import _suite


def frozen(model: torch.nn.Module, x: torch.Tensor, **options: Any) -> Compiled:
    return called(fusee.jit(model.eval(), freeze=True, fallback="error", **options), [x])


def machine_limits() -> tuple[float, float]:
    """In operations and bytes a second: the best seen in this process."""
    found = re.search(r"Roofline: ([0-9.]+) GFLOP/s, and ([0-9.]+) GB/s", str(fusee.reports()[-1].kernels()))
    assert found is not None
    return 1e9 * float(found[1]), 1e9 * float(found[2])


def peaks(seconds: float) -> None:
    print("| workload | limit | median, ms | share | best, ms | share |\n|---|---|--:|--:|--:|--:|")
    for name in ("bert_base", "vit_base", "llama_135m"):
        model, x = getattr(_suite, name)()
        one_token = name == "llama_135m"
        way = frozen(model, x[:, :1].contiguous() if one_token else x)
        time_in_turns([way], seconds)
        flops, bandwidth = machine_limits()
        if one_token:
            weights = sum(layer.weight.nbytes for layer in model.modules() if isinstance(layer, torch.nn.Linear))
            least, limit = weights / bandwidth, f"{bandwidth / 1e9:.1f} GB/s"
        else:
            with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
                model(x)
            least, limit = counter.get_total_flops() / flops, f"{flops / 1e9:.0f} GFLOP/s"
        cells = [f"{1e3 * time:.1f} | {least / time:.0%}" for time in (way.milliseconds / 1e3, min(way.times))]
        print(f"| {name} | {limit} | {' | '.join(cells)} |", flush=True)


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
        model, x = getattr(_suite, name)()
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
