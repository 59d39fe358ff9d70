"""Runs tables of small programs through Fusee and compares each with eager.

A whole table is one compile, since Dynamo takes far longer to start a graph than to trace an op.
"""

import inspect
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_leaves, tree_structure

import exported
import fusee
from fusee import _native
from fusee._backend import pipeline

INF = float("inf")
NAN = float("nan")
aten = torch.ops.aten

F32 = (torch.float32,)
FLOATS = (torch.float32, torch.float64, torch.float16, torch.bfloat16)
INTEGERS = (torch.int64, torch.int8, torch.uint8)
ALL = (*FLOATS, *INTEGERS, torch.bool)


@dataclass(frozen=True)
class Table:
    """`inputs(dtype, n)` gives the arguments of every case; `n` is a size that varies when sizes are symbolic.

    Each dtype runs the cases that eager defines for it. An exact table must agree in every bit but a NaN's.
    A recorded one compiles the ops of an eager run, to reach entries for ops that torch.compile always decomposes.
    An exported one goes through a .pt2 file, which holds the ops as they were called.
    """

    name: str
    inputs: Callable[[torch.dtype, int], Sequence[torch.Tensor]]
    cases: Sequence[Callable]
    dtypes: Sequence[torch.dtype] = F32
    exact: bool = False
    symbolic: bool = False
    recorded: bool = False
    exported: bool = False


def noise(dtype, *shape):
    values = torch.randn(shape)
    if dtype == torch.bool:
        return values > 0
    return values.to(dtype) if dtype.is_floating_point else (values * 5).long().to(dtype)


def edges(dtype):
    """Values that ops get wrong."""
    if dtype == torch.bool:
        return torch.tensor([False, True])
    if dtype.is_floating_point:
        return torch.tensor([0.0, -0.0, 0.5, -0.5, 1, -1, 0.3, 2.5, -3.5, 7, -20.25, 100, INF, -INF, NAN], dtype=dtype)
    info = torch.iinfo(dtype)
    return torch.tensor([0, 1, -1, 2, -3, 7, 64, -100, info.max, info.min + 1]).to(dtype)


def all_pairs(dtype, _):
    """Every two edge values. The length fills whole vectors, since eager's scalar tails differ in the sign of zero."""
    pairs = torch.cartesian_prod(edges(dtype), edges(dtype))
    return [column.clone() for column in pairs[torch.arange(256) % len(pairs)].unbind(1)]


def runs_of(tables):
    """Parameters for `check`."""
    runs = [(table, dtype, False) for table in tables for dtype in table.dtypes]
    runs += [(table, table.dtypes[0], True) for table in tables if table.symbolic]
    names = [f"{table.name}-{'symbolic' if symbolic else str(dtype)[6:]}" for table, dtype, symbolic in runs]
    return pytest.mark.parametrize(("table", "dtype", "symbolic"), runs, ids=names)


def defined_cases(table, inputs):
    def is_defined(case):
        try:
            case(*inputs)
        except (RuntimeError, TypeError):
            return False
        return True

    return [case for case in table.cases if is_defined(case)]


def compile_recorded(function, inputs):
    structure = tree_structure(function(*inputs))
    graph = make_fx(lambda *arguments: tree_leaves(function(*arguments)))(*inputs)
    compiled = pipeline.compile_graph(graph, frozenset(), _native.parse_options([("fallback", "error")]))
    return lambda *arguments: structure.unflatten(compiled(list(arguments)))


def compile_exported(function, inputs, others):
    structure = tree_structure(function(*inputs))
    with tempfile.TemporaryDirectory() as folder:
        model = fusee.load(exported.save(f"{folder}/table.pt2", function, inputs, others), effort="none")
    return lambda *arguments: structure.unflatten(exported.call(model, *arguments))


def check(table, dtype, symbolic):
    cases = defined_cases(table, table.inputs(dtype, 11))
    assert cases

    def run(*inputs):
        # A view that is returned as it is would be applied by PyTorch.
        return [[result.clone() for result in tree_leaves(case(*inputs))] for case in cases]

    if table.recorded:
        compiled = compile_recorded(run, table.inputs(dtype, 11))
    elif table.exported:
        compiled = compile_exported(run, table.inputs(dtype, 11), table.inputs(dtype, 19) if symbolic else None)
    else:
        compiled = torch.compile(run, backend="fusee", fullgraph=True, dynamic=symbolic, options={"fallback": "error"})
    differences = []
    for n in (11, 19) if symbolic else (11,):
        inputs = table.inputs(dtype, n)
        for case, actual, expected in zip(cases, compiled(*inputs), run(*inputs), strict=True):
            try:
                assert_same(actual, expected, table.exact)
            except AssertionError as error:
                differences.append(f"{inspect.getsource(case).strip()}\n{error}")
    assert not differences, "\n\n".join(differences)


def assert_same(actual, expected, exact):
    torch.testing.assert_close(actual, expected, equal_nan=True, **({"rtol": 0, "atol": 0} if exact else {}))
    if exact:
        signs = [[(result == 0) & result.signbit() for result in results] for results in (actual, expected)]
        torch.testing.assert_close(*signs, msg=lambda message: f"Signs of zero: {message}")
