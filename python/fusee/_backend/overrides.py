"""Overrides the rules by which PyTorch traces some ops, where they give other results than eager.

Tracing runs an op's Python kernel in place of its C++ one. The overrides are such kernels, and hold only on a thread
that is tracing for Fusee.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import DispatchKey

from fusee._torch import RELEASE
from fusee._torch.internals import (
    FakeTensorMode,
    OpOverload,
    is_contiguous_or_false,
    resized_shape,
    suggest_memory_format,
)

aten = torch.ops.aten

_NEAREST = [
    getattr(aten, f"{name}{rank}d") for name in ("upsample_nearest", "_upsample_nearest_exact") for rank in "123"
]
_SMOOTH = [aten.upsample_linear1d, aten.upsample_bilinear2d, aten.upsample_trilinear3d, aten.upsample_bicubic2d]


class _Thread(threading.local):
    is_tracing = False


_thread = _Thread()


@contextlib.contextmanager
def tracing_as_eager() -> Iterator[None]:
    outer, _thread.is_tracing = _thread.is_tracing, True
    try:
        yield
    finally:
        _thread.is_tracing = outer


def _override(op: OpOverload, key: DispatchKey, ours: Callable[..., Any]) -> None:
    theirs = _kernel_of(op, key)
    op.py_kernels.pop(key, None)
    op.py_impl(key)(lambda *args, **kwargs: (ours if _thread.is_tracing else theirs)(*args, **kwargs))


def wrap_kernel(op: OpOverload, key: DispatchKey, correction: Callable[..., Any]) -> None:
    """While tracing for Fusee, runs `correction(original_kernel, *arguments)` in place of the op's kernel."""
    _override(op, key, functools.partial(correction, _kernel_of(op, key)))


def _kernel_of(op: OpOverload, key: DispatchKey) -> Callable[..., Any]:
    return op.py_kernels.get(key) or functools.partial(op._op_dk, key)


def _keep_whole(op: OpOverload) -> None:
    """Keeps tracing from decomposing the op."""
    if DispatchKey.Autograd in op.py_kernels:
        _override(op, DispatchKey.Autograd, functools.partial(op._op_dk, DispatchKey.Autograd))
    if DispatchKey.CompositeImplicitAutograd in op.py_kernels:
        _override(op, DispatchKey.CompositeImplicitAutograd, lambda *args, **kwargs: NotImplemented)


def _resize_by_sizes_or_factors(op: OpOverload, x: torch.Tensor, sizes: Any, *rest: Any) -> Any:
    *align_corners, factors = rest
    sizes = resized_shape(x.size(), sizes, factors)
    return op(x, sizes, *align_corners, *(factors or ()))


def _example_gradient(keeps_format: bool, given: torch.Tensor, _: Any, shape: Sequence[int], *rest: Any) -> Any:
    """The meta kernel of a resize's gradient. PyTorch's own needs fixed sizes."""
    memory_format = suggest_memory_format(given) if keeps_format else torch.contiguous_format
    return torch.empty(shape, dtype=given.dtype, device=given.device, memory_format=memory_format)


def _keep_resizing_whole() -> None:
    """PyTorch's decompositions read other elements than eager at some sizes, spread infinities, and round uint8
    differently."""
    for packet in _NEAREST + _SMOOTH:
        op = packet.default
        for key in (DispatchKey.Autograd, DispatchKey.CompositeImplicitAutograd):
            _override(packet.vec, key, functools.partial(_resize_by_sizes_or_factors, op))
        _keep_whole(op)
        gradient = getattr(aten, f"{packet.__name__}_backward").default
        keeps_format = "2d" in packet.__name__ and packet is not aten.upsample_bicubic2d
        _override(gradient, DispatchKey.Meta, functools.partial(_example_gradient, keeps_format))


def _keep_margin_losses_whole() -> None:
    """Eager leaves a NaN out of the sum, and their decompositions do not."""
    _keep_whole(aten.multi_margin_loss.default)
    _keep_whole(aten.multilabel_margin_loss_forward.default)
    for gradient in (aten.multi_margin_loss_backward.default, aten.multilabel_margin_loss_backward.default):
        if not gradient.has_kernel_for_dispatch_key(DispatchKey.Meta):
            torch.library.register_fake(gradient, lambda _, x, *rest: x.new_empty(x.shape))


def _roll(traced: Callable[..., torch.Tensor], x: torch.Tensor, shifts: Any, dims: Any = ()) -> torch.Tensor:
    """Eager's result keeps a channels-last layout."""
    result = traced(x, shifts, dims)
    return result.contiguous(memory_format=suggest_memory_format(x)) if dims else result


def _batch_norm(traced: Callable[..., Any], x: torch.Tensor, *rest: Any) -> Any:
    """Eager's result is contiguous or channels last, whatever other order the input's axes have."""
    result, *statistics = traced(x, *rest)
    memory_format = torch.contiguous_format if is_contiguous_or_false(x) else suggest_memory_format(x)
    return result.contiguous(memory_format=memory_format), *statistics


def _correct_strides() -> None:
    """Strides decide whether `reshape` and `contiguous` copy, and so which tensors a later write changes."""
    wrap_kernel(aten.roll.default, DispatchKey.Autograd, _roll)
    wrap_kernel(aten.native_batch_norm.default, DispatchKey.Autograd, _batch_norm)
    wrap_kernel(aten.native_batch_norm.default, DispatchKey.CompositeImplicitAutograd, _batch_norm)


def _lstm(traced: Callable[..., Any], x: torch.Tensor, states: Sequence[torch.Tensor], *rest: Any) -> Any:
    """Torch 2.11 and 2.12 give the last states one axis too many."""
    result, *last = traced(x, states, *rest)
    return result, *(state.view(first.shape) for state, first in zip(last, states, strict=True))


def _attention(traced: Callable[..., Any], query: torch.Tensor, *rest: Any, **keywords: Any) -> Any:
    """Torch 2.11 traces the log-sum-exp as float32, even for float64 inputs."""
    result, log_sum_exp = traced(query, *rest, **keywords)
    return result, log_sum_exp.to(torch.promote_types(query.dtype, torch.float32))


def _dropout(traced: Callable[..., Any], x: torch.Tensor, probability: float, train: bool | None) -> Any:
    """Where eager drops nothing, it returns the input itself. Older releases trace a copy."""
    return traced(x, probability, train) if train and probability != 0 else x


def _unique(x: torch.Tensor, sorted: bool = True, return_inverse: bool = False) -> Any:
    """Older releases trace one distinct value, whatever the data. The gradient of `index_fill` uses this op."""
    return aten._unique2(x, sorted, return_inverse)[:2]


def _correct_older_releases() -> None:
    _override(aten._unique.default, DispatchKey.Autograd, _unique)
    for key in (DispatchKey.Autograd, DispatchKey.CompositeImplicitAutograd):
        wrap_kernel(aten.lstm.input, key, _lstm)
        wrap_kernel(aten.dropout.default, key, _dropout)
    # For all threads, since fake tensors cache what a meta kernel gives, also from Dynamo's trace.
    attention = aten._scaled_dot_product_flash_attention_for_cpu.default
    attention.py_impl(DispatchKey.Meta)(functools.partial(_attention, attention.py_kernels.pop(DispatchKey.Meta)))
    FakeTensorMode.cache_clear()


_keep_resizing_whole()
_keep_margin_losses_whole()
_correct_strides()
if RELEASE < (2, 14):
    _correct_older_releases()
