"""What the examples share: comparing a compiled model with eager."""

import time
from collections.abc import Callable

import torch

TOLERANCE = 1e-4  # The largest error, as a share of the largest output.


@torch.no_grad()
def checked_against_eager(function: Callable[..., torch.Tensor], *inputs: torch.Tensor) -> torch.Tensor:
    """Runs `function` wholly on Fusee's kernels, unfrozen and frozen. Exits with status 1 if either is wrong."""
    expected = function(*inputs)
    for freeze in (False, True):
        compiled = torch.compile(function, backend="fusee", options={"freeze": freeze, "fallback": "error"})
        start = time.perf_counter()
        actual = compiled(*inputs)
        seconds = time.perf_counter() - start
        error = float((actual - expected).abs().max() / expected.abs().max())
        print(f"freeze={freeze}: first call {seconds:.1f} s, error {error:.1e}")
        if not error <= TOLERANCE:
            raise SystemExit(f"the error is above {TOLERANCE}")
    return actual
