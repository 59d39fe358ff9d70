"""Finds the calls whose meaning PyTorch's tracing decides by taking a size from data not to be 1."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from fusee._torch import internals

_MAY_BE_VIEWS = frozenset({"contiguous", "flatten", "ravel", "reshape", "reshape_as"})


def _is_from_data(size: object) -> bool:
    return isinstance(size, torch.SymInt) and size.node.hint is None


def may_squeeze_more(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """Whether a call of this name, on example tensors, would drop an axis if its size from data were 1."""
    x = args[0] if args else kwargs.get("input")
    if name.rstrip("_") not in ("squeeze", "squeeze_copy") or not isinstance(x, torch.Tensor) or x.dim() == 0:
        return False
    axes = internals.tree_leaves([args[1:], kwargs.get("dim", ())]) or range(x.dim())
    return any(_is_from_data(x.shape[axis]) for axis in axes)


def may_be_view(name: str, source: object, result: object) -> bool:
    """Whether a call has copied an example tensor, but would give a view of it if a size from data were 1."""
    if name not in _MAY_BE_VIEWS or not isinstance(source, torch.Tensor) or not isinstance(result, torch.Tensor):
        return False
    return any(map(_is_from_data, source.shape)) and internals.storage_address(source) != internals.storage_address(
        result
    )
