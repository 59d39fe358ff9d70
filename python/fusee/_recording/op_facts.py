"""What a recording must know about an op, from its schema and tags."""

import functools
import re
from typing import NamedTuple

import torch

from fusee._recording.whole_ops import has_whole_entry
from fusee._torch import internals
from fusee._torch.internals import OpOverload

# These return a fact that follows from the call's signature, so the tape need not hold them.
_QUERIES = {"_fused_sdp_choice", "is_same_size", "is_pinned", "_has_compatible_shallow_copy_type", "_nnpack_available"}
_BLANK = {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"}
# Their sizes depend on data, though their tags do not say so.
_COUNTING = {"_pack_padded_sequence", "nms"}
# Their results are views, though their schemas do not say so.
_UNDECLARED_VIEWS = {"_unsafe_view", "unsafe_split", "unsafe_split_with_sizes"}


class Facts(NamedTuple):
    name: str  # Without the overload. Empty for an op that Fusee does not know to be ATen's or torchao's.
    is_composite: bool  # Only inference mode lets such an op reach a dispatch mode whole.
    is_ignored: bool
    is_random: bool
    is_pointwise: bool
    gives_blanks: bool  # Its result is not initialised.
    reads_only_layouts: bool
    counts: bool  # Its result's size may depend on data.
    uses_strides: bool
    written: tuple[tuple[int, str], ...]  # The position and name of each parameter that it writes.
    writes_only_self: (
        bool  # It replaces the values of its first argument, keeps its layout, and draws no random number.
    )


@functools.lru_cache(maxsize=4096)
def is_random(op: object) -> bool:
    """Attention has the tag too, for a dropout that only CUDA's kernels do."""
    if not isinstance(op, OpOverload) or torch.Tag.nondeterministic_seeded not in op.tags:
        return False
    return "attention" not in op.name() or bool(re.search(r"(flash|efficient|cudnn)_attention(_forward)?$", op.name()))


@functools.cache
def is_view(op: OpOverload) -> bool:
    """Whether its results share the memory of its first argument."""
    return op.is_view or op.overloadpacket.__name__ in _UNDECLARED_VIEWS


@functools.cache
def facts_of(op: OpOverload) -> Facts:
    name = op.overloadpacket.__name__
    keys = torch.DispatchKey

    def has(key: torch.DispatchKey) -> bool:
        return internals.has_kernel(op.name(), key)

    is_ignored = op.namespace in ("profiler", "prim") or name in _QUERIES or name.startswith("sym_")
    own_kernels = (keys.CPU, keys.CompositeExplicitAutograd, keys.CompositeExplicitAutogradNonFunctional)
    written = tuple(
        (position, parameter.name)
        for position, parameter in enumerate(op._schema.arguments)
        if parameter.alias_info and parameter.alias_info.is_write
    )
    return Facts(
        name=name if op.namespace == "aten" or has_whole_entry(op) else "",
        is_composite=not is_ignored and has(keys.CompositeImplicitAutograd) and not any(map(has, own_kernels)),
        is_ignored=is_ignored,
        is_random=is_random(op),
        is_pointwise=torch.Tag.pointwise in op.tags,
        gives_blanks=name in _BLANK,
        reads_only_layouts=op.is_view or name.startswith("new_") or name.endswith("_like"),
        counts=torch.Tag.dynamic_output_shape in op.tags or name in _COUNTING,
        uses_strides=name.startswith("as_strided") or name in ("resize_", "resize_as_"),
        written=written,
        writes_only_self=written == ((0, "self"),)
        and len(op._schema.returns) == 1
        and torch.Tag.inplace_view not in op.tags
        and not is_random(op),
    )
