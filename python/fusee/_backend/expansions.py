"""Decompositions that PyTorch lacks, or gets wrong. Like PyTorch's own, they run on fake tensors."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from fusee._backend.library_ops import FUSED_ATTENTIONS, arguments_by_name
from fusee._native import Unsupported
from fusee._torch import RELEASE
from fusee._torch.internals import OpOverload

aten = torch.ops.aten

_FOREACH = "_foreach_"
# The `_foreach_` ops whose single-tensor version has another name, or other arguments.
_FOR_ONE: dict[str, Callable[..., Any]] = {
    "addcdiv": lambda x, a, b, value=1: aten.addcdiv(x, a, b, value=value),
    "addcmul": lambda x, a, b, value=1: aten.addcmul(x, a, b, value=value),
    "maximum": aten.clamp_min,
    "minimum": aten.clamp_max,
    "norm": lambda x, order=2, dtype=None: aten.linalg_vector_norm(x, order, dtype=dtype),
    "zero": aten.zeros_like,
}


def _for_each(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> list[Any]:
    """Calls `function` once for each item of the list arguments. Any other argument goes to every call."""
    count = next(len(each) for each in arguments if isinstance(each, (list, tuple)))
    columns = [each if isinstance(each, (list, tuple)) else [each] * count for each in arguments]
    return [function(*row, **keywords) for row in zip(*columns, strict=True)]


def _memory_of(x: torch.Tensor) -> tuple[torch.Tensor, list[int]]:
    """All of x's storage as a vector, and the order of the axes there."""
    order = list(x.dim_order())
    stored = x.permute(order)
    if not stored.is_contiguous() or x.storage_offset() != 0 or x.untyped_storage().nbytes() != x.numel() * x.itemsize:
        raise Unsupported("its operand is only a part of its memory")
    return stored.reshape(-1), order


def _places(x: torch.Tensor, sizes: Sequence[int], strides: Sequence[int], offset: int | None) -> torch.Tensor:
    """The storage offset of each element of a strided view of x."""
    places = torch.full((), offset or 0, dtype=torch.int64, device=x.device)
    for size, stride in zip(sizes, strides, strict=True):
        places = places[..., None] + torch.arange(size, device=x.device) * stride
    return places


def _as_strided_copy(x: torch.Tensor, sizes: Sequence[int], strides: Sequence[int], offset: int | None = None) -> Any:
    return aten.take(_memory_of(x)[0], _places(x, sizes, strides, offset))


def _as_strided_scatter(
    x: torch.Tensor, source: torch.Tensor, sizes: Sequence[int], strides: Sequence[int], offset: int | None = None
) -> Any:
    """AOTAutograd uses this op to write to inputs that share memory."""
    memory, order = _memory_of(x)
    written = aten.put(memory, _places(x, sizes, strides, offset), source.to(x.dtype))
    return written.view([x.shape[axis] for axis in order]).permute([order.index(axis) for axis in range(x.dim())])


def _fused_rms_norm(x: torch.Tensor, shape: Sequence[int], weight: torch.Tensor | None, eps: float | None) -> Any:
    """Only CUDA keeps this op whole. PyTorch's decomposition of it writes in place."""
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    mean = (wide * wide).mean(list(range(-len(shape), 0)), keepdim=True)
    scale = (mean + (torch.finfo(wide.dtype).eps if eps is None else eps)).rsqrt()
    return (wide * scale if weight is None else wide * scale * weight).to(x.dtype), scale


def _attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    *,
    bias: torch.Tensor | None,
    is_causal: bool,
    scale: float | None,
) -> torch.Tensor:
    """As in CUDA's fused kernels, the scores are in float32, and the weights are rounded to the values' dtype."""
    key, value = (
        x.unsqueeze(2).expand(-1, -1, query.shape[1] // x.shape[1], -1, -1).flatten(1, 2) for x in (key, value)
    )
    scores = query.float() @ key.float().mT * (query.shape[-1] ** -0.5 if scale is None else scale)
    if bias is not None:
        scores = scores + bias
    if is_causal:
        rows, columns = (torch.arange(size, device=query.device) for size in scores.shape[2:])
        scores = scores.masked_fill(columns > rows[:, None], -math.inf)
    weights: torch.Tensor = aten._safe_softmax(scores, -1)
    return weights.to(value.dtype) @ value


def _fused_attention(op: OpOverload, *args: Any, **kwargs: Any) -> list[torch.Tensor | None]:
    """Only the first result, and with no dropout. library_ops.py leaves any other use to PyTorch."""
    given = arguments_by_name(op, args, kwargs)
    result = _attention(*args[:3], bias=given.get("attn_bias"), is_causal=given["is_causal"], scale=given["scale"])
    return [result] + [None] * (len(op._schema.returns) - 1)


def _angle(x: torch.Tensor) -> Any:
    """From torch 2.16 on, the angle of -0.0 is pi."""
    x = x.to(torch.result_type(x, math.pi))
    return torch.where(x.isnan(), x, x.signbit().to(x.dtype) * math.pi)


def _softshrink(x: torch.Tensor, threshold: float = 0.5) -> Any:
    """Torch 2.11 does not round the threshold to a half type."""
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    return torch.where(wide.abs() <= threshold, 0, wide - wide.sign() * threshold).to(x.dtype)


# The ops whose behaviour in this release of torch differs from their entries in Fusee's C++ importer.
REDEFINED: dict[str, Callable[..., Any]] = {
    **({"aten::angle": _angle} if RELEASE >= (2, 16) else {}),
    **({"aten::softshrink": _softshrink} if RELEASE < (2, 12) else {}),
}

# Keyed by name, since PyTorch registers some of these ops late.
_BY_NAME: dict[str, Callable[..., Any]] = {
    "aten::_fused_rms_norm": _fused_rms_norm,
    "aten::as_strided_copy": _as_strided_copy,
    "aten::as_strided_scatter": _as_strided_scatter,
    "prims::fma": lambda a, b, c: a * b + c,  # Dynamo emits this for `add_` and `addcmul_` with a factor that varies.
    **REDEFINED,
}


def expansion_of(op: OpOverload) -> Callable[..., Any] | None:
    name: str = op.overloadpacket.__name__
    if op.namespace == "aten" and name.startswith(_FOREACH):
        name = name.removeprefix(_FOREACH)
        function = _FOR_ONE.get(name) or getattr(aten, name, None)
        return function and functools.partial(_for_each, function)
    if op in FUSED_ATTENTIONS:
        return functools.partial(_fused_attention, op)
    return _BY_NAME.get(op.name())
