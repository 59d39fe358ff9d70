"""Gives `nn.TransformerEncoder` eager's results at padded positions.

For inference, eager packs a padded batch into a nested tensor, so the padding is never read and comes back as zeros.
The module skips that path when it is being compiled, and the padded positions then hold other values. So Dynamo traces
the `forward` below in its place, which gets eager's values with dense tensors. Other back ends are not affected.
"""

from collections.abc import Callable
from types import FunctionType
from typing import Any

import torch
from torch import Tensor, nn

from fusee._torch import internals

_original = nn.TransformerEncoder.forward
# A copy without the mark, since Dynamo would replace a call of the original by `_forward` again.
_copy_of_original = FunctionType(_original.__code__, _original.__globals__, argdefs=_original.__defaults__)


_is_fusee: Callable[[Any], bool]


def replace_forward_for(is_fusee: Callable[[Any], bool]) -> None:
    """Makes Dynamo trace `_forward` instead. `is_fusee(backend)` tells whether a trace is for Fusee."""
    global _is_fusee
    _is_fusee = is_fusee
    vars(_original)[internals.TRACE_INSTEAD_MARK] = _forward


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _is_compiling_for_fusee() -> bool:
    return _is_fusee(internals.innermost_backend(internals.current_dynamo_tracer().output.compiler_fn))


def _eager_may_nest(encoder: nn.TransformerEncoder, source: Tensor) -> bool:
    first = encoder.layers[0]
    return (
        torch.backends.mha.get_fastpath_enabled()
        and getattr(encoder, "use_nested_tensor", False)
        and not first.training
        and source.dim() == 3
        and not torch.is_autocast_enabled()
        and not (torch.is_grad_enabled() and any(x.requires_grad for x in (source, *first.parameters())))
    )


def _forward(
    self: nn.TransformerEncoder,
    src: Tensor,
    mask: Tensor | None = None,
    src_key_padding_mask: Tensor | None = None,
    is_causal: bool | None = None,
) -> Tensor:
    padding = src_key_padding_mask
    if padding is None or mask is not None or not _is_compiling_for_fusee() or not _eager_may_nest(self, src):
        unchanged: Tensor = _copy_of_original(self, src, mask, padding, is_causal)
        return unchanged

    dropped = padding != 0
    if getattr(self, "mask_check", True):  # Eager nests only if all padding comes after the tokens.
        dropped = dropped & (dropped[:, :-1] <= dropped[:, 1:]).all()
    else:  # Eager assumes that without a check, and counts the tokens.
        dropped = torch.arange(src.shape[1], device=src.device) >= (~dropped).sum(1, keepdim=True)
        padding = dropped
    if padding.is_floating_point():
        padding = padding.masked_fill(dropped, -torch.inf)
    x = src.masked_fill(dropped[..., None], 0)
    for layer in self.layers:
        x = layer(x, src_key_padding_mask=padding)
    x = x.masked_fill(dropped[..., None], 0)
    return x if self.norm is None else self.norm(x)
