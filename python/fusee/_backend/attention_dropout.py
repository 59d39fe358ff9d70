"""Keeps attention with dropout in one piece while a graph is traced.

On a CPU, PyTorch takes it apart into products and a softmax, which store every score. Fusee traces two ops of its own
instead, for the result and for the gradients. Both derive the dropped weights from one seed, so only that is saved.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import DispatchKey, Tensor

from fusee._backend.overrides import wrap_kernel
from fusee._torch import internals

_library = torch.library.Library("fusee", "FRAGMENT")
_SETTINGS = "Tensor seed, float dropout_p, bool is_causal, Tensor? attn_mask, float? scale"
_library.define(f"attention_with_dropout(Tensor query, Tensor key, Tensor value, {_SETTINGS}) -> (Tensor, Tensor)")
_library.define(
    "attention_with_dropout_backward(Tensor grad_out, Tensor query, Tensor key, Tensor value, Tensor out, "
    f"Tensor logsumexp, {_SETTINGS}) -> (Tensor, Tensor, Tensor)"
)
_forward = torch.ops.fusee.attention_with_dropout.default
_backward = torch.ops.fusee.attention_with_dropout_backward.default


def _split_mix(seed: Tensor, position: Tensor | int) -> Tensor:
    """The generator of src/ops/random.cpp, in signed integers."""

    def mixed(z: Tensor, shift: int) -> Tensor:
        return z ^ ((z >> shift) & ((1 << (64 - shift)) - 1))

    z = seed + position * (0x9E3779B97F4A7C15 - (1 << 64))
    z = mixed(z, 30) * (0xBF58476D1CE4E5B9 - (1 << 64))
    return mixed(mixed(z, 27) * (0x94D049BB133111EB - (1 << 64)), 31)


class _InPieces:
    """What the two ops compute, in PyTorch. It serves for a fallback, and for `verify`."""

    def __init__(self, query: Tensor, key: Tensor, value: Tensor, *settings: Any) -> None:
        seed, dropout_p, is_causal, mask, scale = settings
        dtype = torch.promote_types(query.dtype, torch.float32)
        self.scale = 1 / math.sqrt(query.size(3)) if scale is None else scale
        self.query = query.to(dtype)
        self.key, self.value = (x.to(dtype).repeat_interleave(query.size(1) // x.size(1), 1) for x in (key, value))
        self.scores = self.query @ self.key.mT * self.scale + (0 if mask is None else mask)
        if is_causal:
            self.scores.masked_fill_(torch.ones(self.scores.shape[2:], dtype=torch.bool).triu(1), -math.inf)
        bits = _split_mix(_split_mix(seed, 1), torch.arange(self.scores.numel()).view(self.scores.shape))
        uniform = ((bits >> 40) & ((1 << 24) - 1)).float() * 2**-24
        self.dropout = (uniform < 1 - dropout_p).to(dtype) / (1 - dropout_p)


def _with_tokens_first(like: Tensor, width: int) -> Tensor:
    """An empty [B, H, tokens, width], laid out as the kernels write it."""
    return like.new_empty(like.size(0), like.size(2), like.size(1), width).transpose(1, 2)


def _empty_results(query: Tensor, _: Tensor, value: Tensor, *settings: Any) -> tuple[Tensor, Tensor]:
    log_totals = query.new_empty(query.shape[:3], dtype=torch.promote_types(query.dtype, torch.float32))
    return _with_tokens_first(query, value.size(3)), log_totals


def _empty_gradients(_: Tensor, *operands: Any) -> tuple[Tensor, ...]:
    return tuple(_with_tokens_first(x, x.size(3)) for x in operands[:3])


def _attend(*operands: Any) -> tuple[Tensor, Tensor]:
    pieces = _InPieces(*operands)
    log_totals = pieces.scores.logsumexp(3)
    log_totals.masked_fill_(log_totals == -math.inf, 0)
    weights = pieces.scores.softmax(3).masked_fill((pieces.scores == -math.inf).all(3, keepdim=True), 0)
    return _empty_results(*operands)[0].copy_((weights * pieces.dropout) @ pieces.value), log_totals


def _differentiate(given: Tensor, *operands: Any) -> tuple[Tensor, ...]:
    query, key, value, result, log_totals, *settings = operands
    pieces = _InPieces(query, key, value, *settings)
    given = given.to(log_totals.dtype)
    weights = (pieces.scores - log_totals[..., None]).clamp(max=0).exp()
    along_results = (given * result).sum(3, keepdim=True)
    of_scores = weights * (given @ pieces.value.mT * pieces.dropout - along_results) * pieces.scale
    by_head = of_scores @ pieces.key, of_scores.mT @ pieces.query, (weights * pieces.dropout).mT @ given
    targets = _empty_gradients(given, *operands)
    return tuple(x.copy_(y.unflatten(1, (x.size(1), -1)).sum(2)) for x, y in zip(targets, by_head, strict=True))


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    query, key, value, seed, ctx.dropout_p, ctx.is_causal, mask, ctx.scale = inputs
    ctx.save_for_backward(query, key, value, *output, seed, mask)


def _gradients(ctx: Any, given: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    *saved, mask = ctx.saved_tensors
    return (*_backward(given, *saved, ctx.dropout_p, ctx.is_causal, mask, ctx.scale), *[None] * 5)


def _suits(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, is_causal: bool, enable_gqa: bool) -> bool:
    """Whether the call is valid and needs no broadcasting. Any other is left to PyTorch, with its errors."""
    operands = query, key, value
    if not all(x.is_cpu and x.dim() == 4 and x.dtype == query.dtype and x.numel() > 0 for x in operands):
        return False
    (batch, heads, queries, depth), (_, groups, keys, _) = query.shape, key.shape
    fits = key.shape == (batch, groups, keys, depth) and value.shape[:3] == key.shape[:3]
    if not (query.is_floating_point() and fits and (heads % groups == 0 if enable_gqa else heads == groups)):
        return False
    if mask is None:
        return True
    sizes = zip(reversed(mask.shape), (keys, queries, heads, batch), strict=False)
    # Where a mask of floats lowers a whole row by much, its log-sum-exp is too coarse to give the weights again.
    is_plain = mask.dim() in (2, 4) and mask.dtype == torch.bool
    return is_plain and not is_causal and all(own == wanted or own == 1 for own, wanted in sizes)


def _trace(
    composite: Callable[..., Any],
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    is_transformed = (
        internals.is_under_torch_func() or getattr(torch.autograd.forward_ad, internals.FORWARD_AD_LEVEL) >= 0
    )
    needs_pieces = is_transformed or internals.inductor_config.fallback_random
    if needs_pieces or not 0 < dropout_p < 1 or not _suits(query, key, value, attn_mask, is_causal, enable_gqa):
        return composite(query, key, value, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa)
    if attn_mask is not None:
        attn_mask = query.new_zeros(()).where(attn_mask, -math.inf)
    seed = torch.randint(1 << 62, ())
    result = _forward(query, key, value, seed, dropout_p, is_causal, attn_mask, scale)[0]
    return result.contiguous()  # As in eager.


def keep_attention_whole() -> None:
    """Call this once."""
    for op, in_pytorch, empty in ((_forward, _attend, _empty_results), (_backward, _differentiate, _empty_gradients)):
        _library.impl(op, in_pytorch, "CPU")
        torch.library.register_fake(op, empty, lib=_library)
    torch.library.register_autograd(_forward, _gradients, setup_context=_save, lib=_library)
    wrap_kernel(torch.ops.aten.scaled_dot_product_attention.default, DispatchKey.CompositeImplicitAutograd, _trace)
