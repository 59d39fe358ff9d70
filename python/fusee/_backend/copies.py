"""The copies of tensors that a call makes around its kernels. Each is counted, for the graph's report."""

import functools
from collections import Counter
from collections.abc import Callable, Sequence

import torch

from fusee import _accounts
from fusee._torch import internals


class Copier:
    def __init__(self, copies: Counter[str]) -> None:
        self._copies = copies

    def copy_input(self, name: str, tensor: torch.Tensor, strides: Sequence[int]) -> torch.Tensor:
        """Copies an input that kernels cannot read in place."""
        cause = "negation bit" if tensor.is_neg() else "layout"
        what = f"input {name}, for its {cause}"
        return _accounts.copy(self._copies, what, tensor.nbytes, lambda: _restride(tensor, strides, 0))

    def copy_output(self, name: str, tensor: torch.Tensor, strides: Sequence[int], offset: int) -> torch.Tensor:
        """Copies an output into a layout that kernels cannot write directly."""
        what = f"output {name}, for its layout"
        return _accounts.copy(self._copies, what, tensor.nbytes, lambda: _restride(tensor, strides, offset))

    def write_back(self, name: str, target: torch.Tensor, value: torch.Tensor, *rest: object) -> torch.Tensor:
        """Copies new values into an input. If a kernel has already written them in place, this only increments the
        version counter."""
        if value is target and not target.is_inference():
            internals.increment_versions((target,))  # Quicker than the op, which matters for a cache of many tensors.
            return target
        write: Callable[[], torch.Tensor] = functools.partial(torch.ops.aten.copy_.default, target, value, *rest)
        if value is target:
            return write()
        what = f"input {name}, to give it its new values"
        return _accounts.copy(self._copies, what, target.numel() * target.itemsize, write)


def _restride(tensor: torch.Tensor, strides: Sequence[int], offset: int) -> torch.Tensor:
    """A copy of the tensor's values in new memory, with these strides and no negation bit."""
    shape = tensor.shape
    span = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True)) if tensor.numel() else 0
    copy = torch.empty(offset + span, dtype=tensor.dtype, device=tensor.device).as_strided(shape, strides, offset)
    once = tuple(slice(None) if stride else slice(1) for stride in strides)  # copy_ refuses a broadcast target.
    copy[once].copy_(tensor.detach()[once])
    return copy
