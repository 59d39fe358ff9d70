"""Lets frozen weights lie inside wrapper subclasses, such as torchao's quantised tensors.

A write to a frozen weight is detected by its version counter. But PyTorch counts a write to a wrapper, as by
`load_state_dict`, only on the wrapper, and not on the plain tensors that it holds.
"""

from collections.abc import Iterator, Sequence

import torch

from fusee._torch import internals


def counts_writes(value: object) -> bool:
    """Whether it is a wrapper with a version counter."""
    with internals.without_function_modes():
        return isinstance(value, torch.Tensor) and internals.is_wrapper(value) and not value.is_inference()


def plain_tensors_in(tensor: torch.Tensor) -> Iterator[torch.Tensor]:
    if not internals.is_wrapper(tensor):
        yield tensor
        return
    for name in tensor.__tensor_flatten__()[0]:
        if isinstance(part := getattr(tensor, name), torch.Tensor):
            yield from plain_tensors_in(part)


class WrapperWrites:
    """Remembers the versions of the wrappers that one compiled function has been called with."""

    def __init__(self) -> None:
        self._versions: dict[int, int] = {}  # By id. torch.utils.swap_tensors refuses a tensor with a weak reference.

    def pass_on(self, wrappers: Sequence[torch.Tensor]) -> None:
        """Counts a write on the tensors inside each wrapper that has been written since it was last seen."""
        with internals.without_function_modes():
            for wrapper in wrappers:
                version = 0 if wrapper.is_inference() else wrapper._version
                if self._versions.setdefault(id(wrapper), version) != version:
                    internals.increment_versions([x for x in plain_tensors_in(wrapper) if not x.is_inference()])
                    self._versions[id(wrapper)] = version
