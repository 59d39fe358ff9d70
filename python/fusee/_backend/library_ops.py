"""Decides which ops are left to PyTorch's own kernels on a GPU. The limits were measured on an H100."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import fx

from fusee._backend.devices import tensors_of
from fusee._recording.op_facts import facts_of
from fusee._torch.internals import OpOverload

aten = torch.ops.aten

# cuBLAS and cuDNN are faster than Fusee's kernels. But a call of theirs costs the host tens of microseconds, and splits
# the CUDA graph, so they get only the contractions with more multiply-adds than these.
_MOST_ON_TENSOR_CORES = 1 << 29
_MOST_IN_FLOAT32 = 1 << 28
_MOST_IN_ATTENTION = 1 << 26
_MOST_FOR_FEW_QUERIES = 1 << 23
_MOST_OTHERWISE = 1 << 24
_MOST_KEYS = 1 << 14  # With more, the weights of an attention would be subnormal in float16.
_FEW_ROWS = 4  # Without tensor cores, Fusee reads the right side of such a product once for each row.
_MOST_IN_CACHE = 4096  # A right side of so few elements is read again from the first-level cache.
_LEAST_TILE_ROWS = 16
_MOST_UNALIGNED_ROWS = 256
HALF_TYPES = (torch.float16, torch.bfloat16)
HALVES_IN_VECTOR = 8
FUSED_ATTENTIONS = frozenset(
    {
        aten._scaled_dot_product_flash_attention.default,
        aten._scaled_dot_product_efficient_attention.default,
        aten._scaled_dot_product_cudnn_attention.default,
    }
)
_PRODUCTS = frozenset({aten.mm.default, aten.addmm.default, aten.bmm.default, aten.baddbmm.default})
# Fusee's scatters, sorts and scans take a line in one thread, block or warp, which is slow for a longer one than these.
_LONGEST_SCATTER = 128
_LONGEST_CACHE_UPDATE = 4096
_LONGEST_SORT = 2048
_LONGEST_SCAN = 2048
_MOST_SORTED = 1 << 17
# The gradient of a maximum is a scatter too.
_MOST_POOLED = 1 << 15
_POOLS_WITH_INDICES = frozenset({aten.max_pool2d_with_indices.default, aten.max_pool3d_with_indices.default})
_POOL_GRADIENTS = frozenset(
    {aten.max_pool2d_with_indices_backward.default, aten.max_pool3d_with_indices_backward.default}
)
_SCATTERS_OF_ROWS = {aten.index_add: 2, aten.index_copy: 2, aten.embedding_dense_backward: 1}  # The index's position.
_SCATTERS_OF_ELEMENTS = frozenset({aten.scatter, aten.scatter_add, aten.scatter_reduce})
_SORTS = {aten.sort: 1, aten.topk: 2, aten.kthvalue: 2}  # The position of the axis.
_ALWAYS_IN_LIBRARY = (
    "addbmm.",
    "mm.dtype",
    "addmm.dtype",
    "bmm.dtype",
    "_int_mm",
    "_scaled_mm",
    "_transformer_encoder_layer_fwd",
    "_native_multi_head_attention",
    "_scaled_dot_product_flash_attention",
    "_scaled_dot_product_efficient_attention",
    "_scaled_dot_product_cudnn_attention",
    "_flash_attention",
    "_efficient_attention",
    "_cudnn_attention",
    "_cudnn_rnn",
    "_thnn_fused_lstm_cell",
    "_thnn_fused_gru_cell",
)


def is_for_library(node: fx.Node) -> bool:
    """Whether the op runs in PyTorch's kernels on a GPU. That changes the last bits, so no example size decides it."""
    args: Any = node.args
    if node.target in _PRODUCTS:
        return not _is_small_product(*(operand.meta["val"] for operand in args[-2:]))
    if node.target in FUSED_ATTENTIONS:
        return not _is_small_attention(node)
    if node.target is aten.convolution.default:
        x, weight, transposed, groups = args[0], args[1], args[6], args[8]
        example = weight.meta["val"]
        most = _MOST_OTHERWISE if transposed or groups != 1 else _most_multiply_adds(example.dtype, example.shape[1])
        return not is_at_most(_multiply_adds(x if transposed else node, weight), most)
    if node.target is aten.convolution_backward.default:
        gradient, x, weight, transposed, groups = args[0], args[1], args[2], args[7], args[9]
        return groups != 1 or not is_at_most(_multiply_adds(x if transposed else gradient, weight), _MOST_OTHERWISE)
    if node.target in _POOL_GRADIENTS or (node.target in _POOLS_WITH_INDICES and _has_used_extras(node)):
        return not is_at_most(args[0].meta["val"].numel(), _MOST_POOLED)
    if _finds_sizes(node):  # A GPU's plan has no phases.
        return True
    name = getattr(node.target, "__name__", "")
    return (name.startswith(_ALWAYS_IN_LIBRARY) and "_for_cpu" not in name) or _has_long_lines(node)


def arguments_by_name(op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """All of an op's arguments, with the defaults."""
    defaults = {parameter.name: parameter.default_value for parameter in op._schema.arguments}
    return {**defaults, **dict(zip(defaults, args, strict=False)), **kwargs}


def _is_small_product(left: torch.Tensor, right: torch.Tensor) -> bool:
    rows, columns = left.shape[-2], right.shape[-1]
    # These are bound by memory, and Fusee's reductions read it once.
    if is_at_most(rows, 1) or (is_at_most(columns, 1) and is_at_most(left.stride(-1), 1)):
        return True
    if is_at_most(rows, _FEW_ROWS) and is_at_most(left.shape[-1] * columns, _MOST_IN_CACHE):
        return True
    most = _most_multiply_adds(left.dtype, _contiguous_length(left), _contiguous_length(right))
    is_on_tensor_cores = most == _MOST_ON_TENSOR_CORES
    if is_at_most(columns, 1) or (is_at_most(rows, _FEW_ROWS) and not is_on_tensor_cores):
        most = _MOST_OTHERWISE
    if type(rows) is not int or not is_on_tensor_cores:
        return is_at_most(right.numel() * rows, most)
    # cuBLAS has only slow kernels for result rows that are not aligned, as with an odd number of logits.
    if rows <= _MOST_UNALIGNED_ROWS and type(right.numel()) is int and not _holds_whole_vectors(columns):
        return True
    return is_at_most(right.numel() * max(rows, _LEAST_TILE_ROWS), most)


def _most_multiply_adds(dtype: torch.dtype, *lengths: object) -> int:
    """`lengths` are those of the operands' contiguous axes. Tensor cores are quick only if those hold whole vectors."""
    if dtype in HALF_TYPES and all(map(_holds_whole_vectors, lengths)):
        return _MOST_ON_TENSOR_CORES
    return _MOST_IN_FLOAT32 if dtype in (torch.float32, *HALF_TYPES) else _MOST_OTHERWISE


def _holds_whole_vectors(length: object) -> bool:
    return type(length) is int and length % HALVES_IN_VECTOR == 0


def _contiguous_length(matrix: torch.Tensor) -> object:
    return matrix.shape[-1 if is_at_most(matrix.stride(-1), 1) else -2]


def _is_small_attention(node: fx.Node) -> bool:
    """Whether Fusee runs it as products around a softmax, which store the scores."""
    op: Any = node.target
    given = arguments_by_name(op, node.args, node.kwargs)
    query, key = given["query"].meta["val"], given["key"].meta["val"]
    if _has_used_extras(node) or given["dropout_p"] != 0 or query.is_nested:
        return False
    queries, keys = query.shape[2], key.shape[2]
    most = _MOST_FOR_FEW_QUERIES if is_at_most(queries, _FEW_ROWS) else _MOST_IN_ATTENTION
    if not is_at_most(keys, _MOST_KEYS):
        return False
    # For unequal lengths, PyTorch's kernels differ in which corner a causal mask starts from.
    return is_at_most(query.numel() * keys, most) and (not given["is_causal"] or queries == keys)


def _has_used_extras(node: fx.Node) -> bool:
    """Whether any result but the first is read, as for a gradient."""
    return any(user.users and user.args[1] != 0 for user in node.users)


def _finds_sizes(node: fx.Node) -> bool:
    if node.target is aten.index.Tensor:
        return any(x.dtype == torch.bool for index in node.all_input_nodes[1:] for x in tensors_of(index))
    return (
        isinstance(node.target, OpOverload) and facts_of(node.target).counts and node.kwargs.get("output_size") is None
    )


def _has_long_lines(node: fx.Node) -> bool:
    args: Any = node.args
    op = getattr(node.target, "overloadpacket", None)
    if op in _SORTS:
        axis = node.kwargs.get("dim", args[_SORTS[op]] if len(args) > _SORTS[op] else -1)
        is_small = is_at_most(args[0].meta["val"].numel(), _MOST_SORTED)
        return not (is_small and is_at_most(_length_of(args[0], axis), _LONGEST_SORT))
    if op in (aten.cumsum, aten.cumprod):
        length = _length_of(args[0], args[1])
        return type(length) is int and length > _LONGEST_SCAN
    if op in _SCATTERS_OF_ROWS:
        lengths = [args[_SCATTERS_OF_ROWS[op]].meta["val"].numel()]
    elif op in _SCATTERS_OF_ELEMENTS:
        lengths = [_length_of(args[2], args[1])]
    elif op is aten.index_put:
        lengths = [index.meta["val"].numel() for index in args[1] if index and index.meta["val"].dtype != torch.bool]
    else:
        return False
    # Plain writes are usually an update of a cache, which PyTorch's op would copy whole.
    only_writes = op is aten.index_copy or (op is aten.index_put and not any(args[3:]))
    longest = _LONGEST_CACHE_UPDATE if only_writes else _LONGEST_SCATTER
    return any(length > longest if type(length) is int else not only_writes for length in lengths)


def _length_of(node: fx.Node, axis: Any) -> Any:
    return (node.meta["val"].shape or (1,))[axis]


def _multiply_adds(pixels: fx.Node, weight: fx.Node) -> object:
    return pixels.meta["val"].numel() * math.prod(weight.meta["val"].shape[1:])


def is_at_most(size: object, most: int) -> bool:
    return type(size) is int and size <= most
