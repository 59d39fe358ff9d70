"""What the recipes share: timing a library's work before and after Fusee is put under it, and comparing the results."""

import time
from collections.abc import Callable

import torch

import fusee

WARM_UP_RUNS = 2


def timed(label: str, work: Callable[[], torch.Tensor]) -> torch.Tensor:
    """Runs `work` a few times, prints the times of the first run and the last, and returns the last result."""
    seconds = []
    for _ in range(WARM_UP_RUNS + 1):
        start = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - start)
    print(f"{label}: {seconds[0]:.2f} s at first, then {seconds[-1]:.2f} s")
    return result


def expect_close(actual: torch.Tensor, expected: torch.Tensor, tolerance: float = 1e-4) -> None:
    """Exits with status 1 if the largest error is over that share of the largest value, or if Fusee ran no kernel."""
    error = float((actual - expected).abs().max() / expected.abs().max())
    print(f"error: {error:.1e} of the largest value")
    if not error <= tolerance:
        raise SystemExit(f"the error is above {tolerance}")
    if not any(part["part"] == "kernels" for calls in fusee.reports().calls().rows for part in calls["parts"]):
        raise SystemExit("the library has not called the compiled model")
