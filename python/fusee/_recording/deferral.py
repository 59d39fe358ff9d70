"""Lets a recording skip the heavy ops, since a compiled program will compute its result.

A *deferred* op gives uninitialised tensors with the layouts of its results, and so does each op that reads one of
those. Before anything could tell the difference, the deferred ops run after all, in order, and fill those tensors. The
rest of the recording is then an ordinary run.
"""

import collections
import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from fusee._recording.op_facts import Facts, is_view
from fusee._recording.tape import Layout, Slot, Step
from fusee._torch import internals
from fusee._torch.internals import OpOverload, storage_address

aten = torch.ops.aten

RUN_NOW = object()

_PRODUCTS = {aten.mm.default: 2, aten.addmm.default: 2, aten.bmm.default: 3}  # With the rank of their factors.
_HEAVY = frozenset({"mm", "addmm", "bmm", "baddbmm", "convolution", "_scaled_dot_product_flash_attention_for_cpu"})
# With the pointwise ops, these take any floats. Their layouts and errors follow from the layouts of their operands.
_LIGHT_NAMES = """
    _to_copy cat clone constant_pad_nd flip roll repeat stack sum mean amax amin var var_mean linalg_vector_norm
    _softmax _safe_softmax _log_softmax native_layer_norm native_group_norm native_batch_norm
    _native_batch_norm_legit_no_training gelu silu silu_ hardtanh hardtanh_ hardswish hardswish_ hardsigmoid leaky_relu
    leaky_relu_ glu masked_fill_ max_pool2d_with_indices avg_pool2d _adaptive_avg_pool2d upsample_nearest2d
    upsample_bilinear2d
"""
_LIGHT = frozenset(_LIGHT_NAMES.split())
# These also check the values of their indices, so each call runs.
_INDEXING = frozenset({"index", "index_select", "gather"})

# Deferred ops keep their operands alive, such as each weight that the function has widened.
_MOST_KEPT_BYTES = 64 << 20

_Blank: TypeAlias = tuple[torch.dtype, Sequence[int], Sequence[int]]  # A dtype, a shape and strides.


class Deferral:
    def __init__(self) -> None:
        self._is_active = True
        # The op, its arguments and its results. They are aliases, so the function's own tensors die when they would.
        self._pending: collections.deque[tuple[OpOverload, Any, Any, Any]] = collections.deque()
        self._addresses: set[int] = set()  # Of the storages that hold no values yet.
        self._kept: dict[int, int] = {}  # By address, the bytes of the other intermediates that deferred ops read.
        self._known: dict[Hashable, _Blank | list[_Blank]] = {}

    @property
    def has_pending(self) -> bool:
        return bool(self._pending)

    def is_deferred(self, slot: Slot) -> bool:
        return slot.memory.address in self._addresses

    def results_for(self, step: Step, facts: Facts, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Defers the op and returns its results, or else returns RUN_NOW."""
        if not self._is_active:
            return RUN_NOW
        # A replay would repeat an effect, and the recording goes on from a size in data.
        writes_input = any(slot.memory.is_input for slot in step.written)
        if writes_input or facts.is_random or not facts.name or step.counts:
            return self._catch_up_first()
        unknown = [slot for slot in step.operands if slot.memory.address in self._addresses]
        if step.written:
            if not self._pending:
                return RUN_NOW
            if not (facts.writes_only_self and self.is_deferred(step.written[0])):
                return self._catch_up_first()
        elif facts.reads_only_layouts or is_view(step.op) or not (unknown or facts.name in _HEAVY):
            return RUN_NOW
        is_listed = facts.name in _HEAVY or facts.name in _LIGHT or facts.name in _INDEXING or facts.is_pointwise
        is_plain = all(slot.layout.dtype.is_floating_point for slot in unknown) and not any(
            slot.memory.is_foreign for slot in step.operands
        )
        if not (is_listed and is_plain):
            return self._catch_up_first() if unknown else RUN_NOW
        for slot in step.operands:
            if not (slot.memory.is_input or slot in unknown):
                self._kept[slot.memory.address] = _bytes_spanned(slot.layout)
        if sum(self._kept.values()) > _MOST_KEPT_BYTES:
            return self._catch_up_first()
        try:
            results = self._blank_results(step, facts, args, kwargs)
        except Exception:
            return self._catch_up_first()
        self._pending.append((step.op, _aliases(args), {k: _aliases(v) for k, v in kwargs.items()}, _aliases(results)))
        self._addresses.update(map(storage_address, [results] if isinstance(results, Tensor) else results))
        return results

    def catch_up(self) -> None:
        """Runs the deferred ops, and defers no more."""
        self._is_active = False
        self._addresses.clear()
        if not self._pending:
            return
        pending, self._pending = self._pending, collections.deque()
        with (
            internals.without_function_modes(),
            internals.without_all_dispatch_modes(),
            internals.without_autocast(),
            torch.inference_mode(),
        ):
            while pending:
                op, args, kwargs, blanks = pending.popleft()
                results = op(*args, **kwargs)
                for blank, result in (
                    [(blanks, results)] if isinstance(blanks, Tensor) else zip(blanks, results, strict=True)
                ):
                    blank.copy_(result)

    def drop(self) -> None:
        """For a recording whose results nobody will see."""
        self._pending.clear()

    def _catch_up_first(self) -> object:
        self.catch_up()
        return RUN_NOW

    def _blank_results(self, step: Step, facts: Facts, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """An op with no rule for its layouts runs once on whatever its operands hold. The layers of a model repeat."""
        if shape := _shape_of_product(step) or _shape_of_convolution(step):
            return torch.empty(shape, dtype=step.operands[0].layout.dtype, device="cpu")
        key = step.op, _layouts(step.args), *((name, _layouts(each)) for name, each in step.kwargs.items())
        may_overlap = bool(step.written) and any(slot.memory is step.written[0].memory for slot in step.operands[1:])
        known = None if facts.name in _INDEXING or may_overlap else self._known.get(key)
        if known is None:
            results = step.op(*args, **kwargs)
            self._known[key] = _blank_of(results) if isinstance(results, Tensor) else [*map(_blank_of, results)]
            return results
        if step.written:
            return args[0]
        return tuple(map(_empty, known)) if isinstance(known, list) else _empty(known)


def _bytes_spanned(layout: Layout) -> int:
    elements = 1 + sum((size - 1) * stride for size, stride in zip(layout.shape, layout.strides, strict=True))
    return elements * layout.dtype.itemsize


def _blank_of(x: Tensor) -> _Blank:
    return x.dtype, x.shape, x.stride()


def _empty(blank: _Blank) -> Tensor:
    return torch.empty_strided(blank[1], blank[2], dtype=blank[0], device="cpu")


def _aliases(x: Any) -> Any:
    if isinstance(x, Tensor):
        return x.detach()
    return [_aliases(item) for item in x] if isinstance(x, (list, tuple)) else x


def _layouts(x: Any) -> object:
    if type(x) is list:
        return tuple([_layouts(item) for item in x])
    return x.layout if type(x) is Slot else (type(x), x)


def _share_a_float_dtype(step: Step) -> bool:
    dtype = step.operands[0].layout.dtype
    return dtype.is_floating_point and all(slot.layout.dtype == dtype for slot in step.operands)


def _shape_of_product(step: Step) -> tuple[int, ...] | None:
    """None unless the step is a valid matrix product. Its result is contiguous."""
    rank = _PRODUCTS.get(step.op)
    if rank is None or not _share_a_float_dtype(step):
        return None
    *added, left, right = (slot.layout.shape for slot in step.operands)
    if not len(left) == len(right) == rank or left[:-2] != right[:-2] or left[-1] != right[-2]:
        return None
    shape = (*left[:-1], right[-1])
    return shape if not added or added[0] in (shape, shape[1:]) else None


def _is_channels_first(layout: Layout) -> bool:
    """PyTorch tells the memory format by the strides of axes of size 1 too."""
    return all(stride == math.prod(layout.shape[axis + 1 :]) for axis, stride in enumerate(layout.strides))


def _shape_of_convolution(step: Step) -> tuple[int, ...] | None:
    """None unless the step is a valid convolution whose result is contiguous."""
    if step.op is not aten.convolution.default or not _share_a_float_dtype(step):
        return None
    x, weight, bias, strides, padding, dilations, is_transposed, _, groups = step.args
    shape, filters = x.layout.shape, weight.layout.shape
    if is_transposed or not (_is_channels_first(x.layout) and _is_channels_first(weight.layout)):
        return None
    if not len(shape) == len(filters) == len(strides) + 2 == len(padding) + 2 == len(dilations) + 2:
        return None
    if min(*shape, *filters, *strides, *dilations, groups) < 1 or min(padding) < 0:
        return None
    if shape[1] != filters[1] * groups or filters[0] % groups or (bias and bias.layout.shape != filters[:1]):
        return None
    axes = zip(shape[2:], filters[2:], strides, padding, dilations, strict=True)
    sizes = [(size + 2 * pad - dilation * (taps - 1) - 1) // stride + 1 for size, taps, stride, pad, dilation in axes]
    return (shape[0], filters[0], *sizes) if min(sizes) > 0 else None
