"""Programs in which measurement undoes a legal fusion, and what that gains end to end.

The baseline has the cost model's schedule. It is compared with `max`, and with the default effort after a minute of
calls. Tuning starts from an empty store.
Each function also serves the commands, as in `fusee fusions benchmarks/overturned_fusions.py:rotary_embedding`.
"""

import argparse
import math
import tempfile
from collections.abc import Callable
from typing import Any, TypeAlias

import torch
from paired import compile_and_call, serve, time_in_turns
from torch import Tensor, nn

Program: TypeAlias = tuple[Callable[..., Tensor], tuple[Tensor, ...]]


def timestep_embedding() -> Program:
    """The sinusoidal embedding of diffusion models."""

    def embed(steps: Tensor, offset: Tensor) -> Tensor:
        angles = steps[:, None] * torch.exp(-math.log(10000) * torch.arange(160) / 160)
        return torch.cat([angles.cos(), angles.sin()], -1) + offset

    return embed, (torch.rand(1024) * 1000, torch.randn(320))


def radiance_head() -> Program:
    """The colour layer of a neural radiance field."""
    return nn.Sequential(nn.Linear(32, 3), nn.Sigmoid()), (torch.randn(65536, 32),)


def rotary_embedding() -> Program:
    """As in GPT-J, where neighbouring channels form a pair."""

    def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        return x * cos + torch.stack((-x[..., 1::2], x[..., ::2]), -1).flatten(-2) * sin

    return rotate, (torch.randn(1, 512, 16, 64), torch.randn(1, 512, 1, 64), torch.randn(1, 512, 1, 64))


def local_response_norm() -> Program:
    """As in AlexNet."""
    return nn.Sequential(nn.ReLU(), nn.LocalResponseNorm(5), nn.MaxPool2d(3, 2)), (torch.randn(1, 96, 55, 55),)


def box_decoding() -> Program:
    """The output of a YOLO detection head."""

    def decode(x: Tensor, grid: Tensor, anchors: Tensor) -> Tensor:
        xy, wh, scores = x.view(1, 3, 85, 40, 40).permute(0, 1, 3, 4, 2).sigmoid().split((2, 2, 81), 4)
        return torch.cat(((xy * 2 + grid) * 16, (wh * 2) ** 2 * anchors, scores), 4).view(1, -1, 85)

    return decode, (torch.randn(1, 255, 40, 40), torch.rand(1, 3, 40, 40, 2), torch.rand(1, 3, 40, 40, 2))


PROGRAMS = [box_decoding, rotary_embedding, local_response_norm, timestep_embedding, radiance_head]


@torch.no_grad()
def compare(build: Callable[[], Program], serving_seconds: float, seconds: float) -> None:
    torch.compiler.reset()
    model, inputs = build()
    with tempfile.TemporaryDirectory() as folder:
        ways = none, most, default = [
            compile_and_call(model, inputs, {"effort": effort, "cache_dir": f"{folder}/{effort}"})
            for effort in ("none", "max", "default")
        ]
        tail = serve(default, serving_seconds)
        time_in_turns(ways, seconds)
    assert all(torch.equal(way.call(), none.result) for way in ways)
    gains = ["{:.2f} ± {:.2f}".format(*way.speedup_over(none)) for way in (most, default)]
    print(f"{build.__name__}: {none.milliseconds:.3f} ms; speed-up {gains[0]} by max, {gains[1]} by default")
    print(f"    the 99th percentile was {tail:.2f} times the median", flush=True)
    pairs: list[dict[str, Any]] = most.report.fusions(measure=False).rows
    for pair in pairs:
        if "against the cost model" in pair["reason"]:
            print("    {producer} -> {consumer}: {fused_ms:.3f} ms fused, {separate_ms:.3f} ms apart".format(**pair))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=2, help="to time each program for")
    parser.add_argument("--serve", type=float, default=60, help="the seconds of calls that pay for the default effort")
    arguments = parser.parse_args()
    for build in PROGRAMS:
        compare(build, arguments.serve, arguments.seconds)


if __name__ == "__main__":
    main()
