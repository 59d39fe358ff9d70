"""Programs in which measurement undoes a legal fusion, and what that gains end to end.

One side has the cost model's schedule. The other has the same but for the measured verdicts: no config is tuned.
Each function also serves the commands, as in `fusee fusions benchmarks/overturned_fusions.py:rotary_embedding`.
"""

import argparse
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from paired import compile_and_call, time_in_turns

Program: TypeAlias = tuple[Callable[..., Tensor], tuple[Tensor, ...]]


def spatial_pyramid_pooling() -> Program:
    """The SPPF block of YOLOv5."""

    def block(x: Tensor) -> Tensor:
        levels = [x]
        for _ in range(3):
            levels.append(F.max_pool2d(levels[-1], 5, 1, 2))
        return torch.cat(levels, 1)

    return block, (torch.randn(1, 256, 20, 20),)


def timestep_embedding() -> Program:
    """The sinusoidal embedding of diffusion models."""

    def embed(steps: Tensor, offset: Tensor) -> Tensor:
        angles = steps[:, None] * torch.exp(-math.log(10000) * torch.arange(160) / 160)
        return torch.cat([angles.cos(), angles.sin()], -1) + offset

    return embed, (torch.rand(1024) * 1000, torch.randn(320))


def image_head() -> Program:
    """The last layer of an image generator."""
    return nn.Sequential(nn.Conv2d(16, 3, 3, padding=1), nn.Tanh()), (
        torch.randn(1, 16, 256, 256).to(memory_format=torch.channels_last),
    )


def radiance_head() -> Program:
    """The colour layer of a neural radiance field."""
    return nn.Sequential(nn.Linear(32, 3), nn.Sigmoid()), (torch.randn(65536, 32),)


def fourier_features() -> Program:
    """The positional encoding of a neural radiance field."""

    def encode(points: Tensor) -> Tensor:
        angles = points[..., None] * 2.0 ** torch.arange(10)
        return torch.stack([angles.sin(), angles.cos()], -1).flatten(1)

    return encode, (torch.rand(8192, 3),)


def rotary_embedding() -> Program:
    """As in GPT-J, where neighbouring channels form a pair."""

    def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        return x * cos + torch.stack((-x[..., 1::2], x[..., ::2]), -1).flatten(-2) * sin

    return rotate, (torch.randn(1, 512, 16, 64), torch.randn(1, 512, 1, 64), torch.randn(1, 512, 1, 64))


def pixel_shuffle() -> Program:
    """The upsampling step of a super-resolution network."""
    return nn.Sequential(nn.GELU(), nn.PixelShuffle(2)), (torch.randn(1, 64, 96, 96),)


def local_response_norm() -> Program:
    """As in AlexNet."""
    return nn.Sequential(nn.ReLU(), nn.LocalResponseNorm(5), nn.MaxPool2d(3, 2)), (torch.randn(1, 96, 55, 55),)


def box_decoding() -> Program:
    """The output of a YOLO detection head."""

    def decode(x: Tensor, grid: Tensor, anchors: Tensor) -> Tensor:
        xy, wh, scores = x.view(1, 3, 85, 40, 40).permute(0, 1, 3, 4, 2).sigmoid().split((2, 2, 81), 4)
        return torch.cat(((xy * 2 + grid) * 16, (wh * 2) ** 2 * anchors, scores), 4).view(1, -1, 85)

    return decode, (torch.randn(1, 255, 40, 40), torch.rand(1, 3, 40, 40, 2), torch.rand(1, 3, 40, 40, 2))


PROGRAMS = [spatial_pyramid_pooling, timestep_embedding, image_head, radiance_head, fourier_features, rotary_embedding, pixel_shuffle, local_response_norm, box_decoding]


@torch.no_grad()
def compare(build: Callable[[], Program], seconds: float) -> None:
    torch.compiler.reset()
    model, inputs = build()
    # With no effort the store is not used. Options that differ make Dynamo keep two compiles.
    usual = compile_and_call(model, inputs, {"effort": "none"})
    measured = compile_and_call(model, inputs, {"effort": "none", "freeze": False})
    pairs: list[dict[str, Any]] = measured.report.fusions().rows
    assert torch.equal(measured.call(), usual.result)
    time_in_turns([usual, measured], seconds)
    speedup, error = measured.speedup_over(usual)
    print(f"{build.__name__}: {usual.milliseconds:.3f} to {measured.milliseconds:.3f} ms, {speedup:.2f}x ± {error:.2f}")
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
