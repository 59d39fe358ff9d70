"""Three programs that are slow for a reason outside their kernels. It runs one, and prints the report that says why."""

import argparse

import torch
from torch import nn

import fusee

layer = nn.Linear(256, 256)


def recompiles(x: torch.Tensor, step: int) -> torch.Tensor:
    """The name of the step changes on each call, and Dynamo compiles for each string."""
    return scale_for(x, f"step {step}")


@torch.compile(backend="fusee")
def scale_for(x: torch.Tensor, name: str) -> torch.Tensor:
    return layer(x).relu() * len(name)


@torch.compile(backend="fusee")
def fallback(x: torch.Tensor, _step: int) -> torch.Tensor:
    """Fusee has no kernel for an inverse, and the loop asks for one matrix at a time."""
    blocks = layer(x).reshape(-1, 32, 32) + 32 * torch.eye(32)
    return torch.stack([torch.linalg.inv(block) for block in blocks])


@torch.compile(backend="fusee")
def breaks(x: torch.Tensor, _step: int) -> torch.Tensor:
    """Each `if` reads a tensor's value, and so ends a graph."""
    for _ in range(20):
        x = clipped(x)
    return layer(x)


def clipped(x: torch.Tensor) -> torch.Tensor:
    if x.abs().max() > 1:
        return x / 2
    return x * 1.5


if __name__ == "__main__":
    programs = {program.__name__: program for program in (recompiles, fallback, breaks)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", choices=programs)
    parser.add_argument("--page", help="also write the report to this HTML file")
    arguments = parser.parse_args()
    with torch.no_grad():
        for step in range(200):
            programs[arguments.program](torch.randn(64, 256), step)
    print(fusee.reports())
    if arguments.page:
        fusee.reports().save(arguments.page)
