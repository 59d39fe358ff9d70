"""Programs in which measurement undoes a legal fusion, and what that gains end to end.

The baseline has the cost model's schedule, which makes each of these fusions. It is compared with the same schedule
but for the measured verdicts, with no config tuned, and with what the default effort finds within its budget.
Each function also serves the commands, as in `fusee fusions benchmarks/overturned_fusions.py:rotary_embedding`.
"""

import argparse
import math
import tempfile
from collections.abc import Callable
from typing import Any, TypeAlias

import torch
from paired import compile_and_call, time_in_turns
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
def compare(build: Callable[[], Program], seconds: float) -> None:
    torch.compiler.reset()
    model, inputs = build()
    # With no effort the store is not used. Options that differ make Dynamo keep two compiles.
    usual = compile_and_call(model, inputs, {"effort": "none"})
    measured = compile_and_call(model, inputs, {"effort": "none", "freeze": False})
    pairs: list[dict[str, Any]] = measured.report.fusions().rows
    with tempfile.TemporaryDirectory() as cache:
        default = compile_and_call(model, inputs, {"effort": "default", "cache_dir": cache})
    assert torch.equal(measured.call(), usual.result) and torch.equal(default.result, usual.result)
    time_in_turns([usual, measured, default], seconds)
    gains = ["{:.2f} ± {:.2f}".format(*way.speedup_over(usual)) for way in (measured, default)]
    print(f"{build.__name__}: {usual.milliseconds:.3f} ms; speed-up {gains[0]} by the verdicts, {gains[1]} by default")
    for pair in pairs:
        if "against the cost model" in pair["reason"]:
            print("    {producer} -> {consumer}: {fused_ms:.3f} ms fused, {separate_ms:.3f} ms apart".format(**pair))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=2, help="to time each program for")
    arguments = parser.parse_args()
    for build in PROGRAMS:
        compare(build, arguments.seconds)


if __name__ == "__main__":
    main()
