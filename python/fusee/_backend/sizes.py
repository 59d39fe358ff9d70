"""PyTorch's symbolic integers: where a call finds their values, and how they convert to Fusee's Dims."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import torch
from torch import fx

from fusee import _native

if TYPE_CHECKING:  # A graph with fixed sizes does not wait for the import.
    import sympy  # type: ignore[import-untyped]

Size: TypeAlias = int | _native.Dim

UNKNOWN_HINT = 64  # For a size that depends on data.
_LARGE_FACTOR = 2**31


@dataclass(frozen=True, eq=False)
class Computed:
    """A value that Python computes on each call, as ``function(*operands)``. An operand may be a node or a Computed."""

    function: Callable[..., Any]
    operands: tuple[Any, ...]


class SizeSource(NamedTuple):
    value: fx.Node | Computed
    stage: int  # The first PyTorch stage that has it.
    hint: int


class SizeSources:
    """Knows which value of a graph holds each symbolic integer."""

    def __init__(self) -> None:
        self._known: dict[sympy.Expr, SizeSource] = {}
        self._symbols: list[tuple[torch.SymInt, sympy.Expr]] = []

    def observe(self, node: fx.Node, stage: int) -> None:
        """Notes the symbolic integers that can be read from a node's value, which is available from `stage` on."""
        value = node.meta.get("val")
        if isinstance(value, torch.SymInt):
            self._add(value, node, stage)
        elif isinstance(value, torch.Tensor) and value.layout == torch.strided:
            for method, sizes in ((torch.Tensor.size, value.shape), (torch.Tensor.stride, value.stride())):
                for axis, size in enumerate(sizes):
                    if isinstance(size, torch.SymInt):
                        self._add(size, Computed(method, (node, axis)), stage)
            if isinstance(offset := value.storage_offset(), torch.SymInt):
                self._add(offset, Computed(torch.Tensor.storage_offset, (node,)), stage)

    def find(self, expression: sympy.Expr) -> SizeSource | None:
        """How a call gets the expression's value, or None if one of its symbols has no known source."""
        if source := self._known.get(expression):
            return source
        symbols = sorted(expression.free_symbols, key=str)
        if any(symbol not in self._known for symbol in symbols):
            return None
        operands = [self._known[symbol] for symbol in symbols]

        @functools.lru_cache(maxsize=256)
        def evaluate(*values: int) -> int:
            import sympy

            return int(expression.xreplace(dict(zip(symbols, map(sympy.Integer, values), strict=True))))

        value = Computed(evaluate, tuple(operand.value for operand in operands))
        stage = max((operand.stage for operand in operands), default=0)
        try:
            return SizeSource(value, stage, evaluate(*(operand.hint for operand in operands)))
        # The expression is undefined at the placeholder hint of a size that depends on data.
        except (ZeroDivisionError, TypeError):
            return SizeSource(value, stage, UNKNOWN_HINT)

    def value_of(self, size: int | torch.SymInt, stage: int) -> int | fx.Node | Computed:
        """The source of a size that is used after PyTorch stage `stage`. Raises Unsupported if it comes too late."""
        if isinstance(size, int):
            return size
        if (source := self.find(size.node.expr)) and source.stage <= stage:
            return source.value
        raise _native.Unsupported(f"the size {size} is not known in time")

    def is_stale(self) -> bool:
        """Whether a guard has since made a symbol a constant, or equal to another."""
        return any(size.node.expr != symbol for size, symbol in self._symbols)

    def _add(self, size: torch.SymInt, value: fx.Node | Computed, stage: int) -> None:
        expression = size.node.expr
        if expression.is_number or (expression in self._known and self._known[expression].stage <= stage):
            return
        if all(symbol in self._known and self._known[symbol].stage < stage for symbol in expression.free_symbols):
            return  # The size can be computed from its symbols in an earlier stage, where a region may need it.
        hint = size.node.hint
        self._known[expression] = SizeSource(value, stage, UNKNOWN_HINT if hint is None else int(hint))
        if expression.is_Symbol:
            self._symbols.append((size, expression))


# By class name, as PyTorch has its own Min, Max and Mod beside SymPy's.
_FOLDS = {"Add": _native.dim_add, "Mul": _native.dim_mul, "Min": _native.dim_min, "Max": _native.dim_max}
_DIVISIONS = {
    "FloorDiv": _native.dim_floor_div,
    "CleanDiv": _native.dim_floor_div,
    "Mod": _native.dim_mod,
    "PythonMod": _native.dim_mod,
}


class Dims:
    """One region's Dims. Whatever a Dim cannot express, Python evaluates and passes as a symbol of its own."""

    def __init__(self, builder: _native.RegionBuilder, sources: SizeSources, stage: int) -> None:
        self.integers: list[fx.Node | Computed] = []  # What each call must pass.
        self._builder = builder
        self._sources = sources
        self._stage = stage
        self._dims: dict[sympy.Expr, Size] = {}
        self._from_data: set[sympy.Symbol] = set()  # The symbols that the region itself finds.

    @property
    def has_sizes_from_data(self) -> bool:
        return bool(self._from_data)

    def is_new(self, size: object) -> bool:
        """Whether this is a symbol for a size from data, which nothing so far has given a value."""
        if not isinstance(size, torch.SymInt) or not size.node.expr.is_Symbol or size.node.hint is not None:
            return False
        return size.node.expr not in self._dims and self._sources.find(size.node.expr) is None

    def define(self, size: torch.SymInt, dim: Size) -> None:
        self._dims[size.node.expr] = dim
        self._from_data.add(size.node.expr)

    def finds(self, size: object) -> bool:
        """Whether this size depends on one that the region finds in data, and has a Dim there."""
        if not isinstance(size, torch.SymInt) or self._from_data.isdisjoint(size.node.expr.free_symbols):
            return False
        try:
            self.of(size)
        except _native.Unsupported:
            return False
        return True

    def of(self, size: int | torch.SymInt) -> Size:
        return size if isinstance(size, int) else self._convert(size.node.expr, size.node.shape_env)

    def _convert(self, expression: sympy.Expr, shape_env: Any) -> Size:
        if expression.is_Integer:
            return int(expression)
        if expression not in self._dims:
            try:
                self._dims[expression] = self._by_parts(expression, shape_env)
            except _native.Unsupported:
                self._dims[expression] = self._as_symbol(expression, shape_env)
        return self._dims[expression]

    def _by_parts(self, expression: sympy.Expr, shape_env: Any) -> Size:
        kind, parts = type(expression).__name__, expression.args
        if kind in ("Pow", "PowByNatural") and parts[1].is_Integer and parts[1] > 0:
            kind, parts = "Mul", (parts[0],) * int(parts[1])
        combine = _FOLDS.get(kind)
        if kind in _DIVISIONS and _is_safe_divisor(parts[1], shape_env):
            combine = _DIVISIONS[kind]
        if combine is None or not all(part.is_integer for part in parts) or _may_overflow(expression, shape_env):
            raise _native.Unsupported(f"{expression} is no Dim")
        return functools.reduce(combine, [self._convert(part, shape_env) for part in parts])

    def _as_symbol(self, expression: sympy.Expr, shape_env: Any) -> Size:
        source = self._sources.find(expression)
        if source is None or source.stage > self._stage:
            raise _native.Unsupported(f"the size {expression} is not known before it runs")
        name = str(expression) if expression.is_Symbol else f"size{len(self.integers)}"
        self.integers.append(source.value)
        return self._builder.integer(name, source.hint, _may_be_negative(expression, shape_env))


def _may_be_negative(expression: sympy.Expr, shape_env: Any) -> bool:
    return not shape_env.bound_sympy(expression).lower >= 0


def _is_safe_divisor(expression: sympy.Expr, shape_env: Any) -> bool:
    """A Dim does not raise for a divisor of 0. PyTorch's guards rule that out, unless the size comes from data."""
    is_from_data = any(map(shape_env.is_unbacked_symint, expression.free_symbols))
    return bool(shape_env.bound_sympy(expression).lower >= (1 if is_from_data else 0))


def _may_overflow(expression: sympy.Expr, shape_env: Any) -> bool:
    """Whether the expression has a product of more than plain sizes, as in a hash, which may exceed a Dim's 64 bits."""
    import sympy

    for product in sympy.preorder_traversal(expression):
        if type(product).__name__ in ("Mul", "Pow", "PowByNatural") and not (-product).is_Symbol:
            large = any(abs(factor) >= _LARGE_FACTOR for factor in product.atoms(sympy.Integer))
            if large or any(_may_be_negative(symbol, shape_env) for symbol in product.free_symbols):
                return True
    return False


def specialise(size: int | torch.SymInt) -> None:
    """Guards a size to be a constant, unless it depends on data, is marked as dynamic or has been seen to vary."""
    if isinstance(size, int) or size.node.hint is None:
        return
    shape_env = size.node.shape_env
    if shape_env is None or shape_env.frozen:
        return
    for tracked in shape_env.tracked_fakes or ():
        for axis, constraint in enumerate(getattr(tracked.symbolic_context, "constraint_sizes", ())):
            varying = tracked.fake.shape[axis] if constraint else None
            if isinstance(varying, torch.SymInt) and varying.node.expr.free_symbols & size.node.expr.free_symbols:
                return
    int(size)
