"""Lets frozen weights lie inside wrapper subclasses, such as torchao's quantised tensors.

A write to a frozen weight is detected by its version counter. But PyTorch counts a write to a wrapper, as by
`load_state_dict`, only on the wrapper, and not on the plain tensors that it holds.
"""

from collections.abc import Iterable, Iterator

import torch

from fusee._torch import internals

# The version at which each written wrapper was last seen. It is shared by all programs, so that a new one does not make
# the others pack again. The key is the id, since torch.utils.swap_tensors refuses a tensor with a weak reference.
_seen_versions: dict[int, int] = {}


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


def wrappers_in(tensor: object) -> Iterator[torch.Tensor]:
    """The tensor, if it is a wrapper, and the wrappers inside it."""
    if isinstance(tensor, torch.Tensor) and internals.is_wrapper(tensor):
        yield tensor
        for name in tensor.__tensor_flatten__()[0]:
            yield from wrappers_in(getattr(tensor, name))


def pass_on_writes(wrappers: Iterable[torch.Tensor]) -> None:
    """Counts a write on the tensors inside each wrapper that has been written since it was last seen. One that is seen
    for the first time may have been written too, and may hold tensors that are already frozen."""
    with internals.without_function_modes():
        for wrapper in wrappers:
            version = 0 if wrapper.is_inference() else wrapper._version
            if _seen_versions.get(id(wrapper), 0) != version:
                internals.increment_versions([x for x in plain_tensors_in(wrapper) if not x.is_inference()])
                _seen_versions[id(wrapper)] = version
