"""The importer's table as a whole: its signatures, its test cases and its refusals."""

import ast
import functools

import pytest
import torch
import torch.nn.functional as F
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import test_ops_exported
import test_ops_gradients
import test_ops_layers
import test_ops_long_tail
import test_ops_movement
import test_ops_pointwise
import test_ops_random
import test_ops_reductions
from fusee import _native
from op_tables import defined_cases

TABLES = [
    table
    for module in (
        test_ops_exported,
        test_ops_gradients,
        test_ops_layers,
        test_ops_long_tail,
        test_ops_movement,
        test_ops_pointwise,
        test_ops_random,
        test_ops_reductions,
    )
    for table in module.TABLES
]


# The tests of quantised models and of sizes from data cover the other libraries' ops.
ENTRIES = {name for name in _native.supported_ops() if name.startswith(("aten.", "prims."))}
# test_data_dependent.py and test_pt2_sizes.py have the cases of these.
SIZED_BY_DATA = [
    *(
        f"{name}.default"
        for name in ("nonzero", "argwhere", "nonzero_numpy", "where", "masked_select", "_unique2", "bincount")
    ),
    "repeat_interleave.self_Tensor",
]


def parse_default(text):
    try:
        return ast.literal_eval(text)
    except ValueError:
        return text


def test_signatures_are_those_of_pytorch():
    for name in ENTRIES:
        arguments = functools.reduce(getattr, name.split("."), torch.ops)._schema.arguments
        parameters = [parameter.partition("=") for parameter in _native.signature_of(name).split(", ")]
        names = [argument.name for argument in arguments]
        if "dist_backward" in name and names[0] == "grad":  # Its name in older releases. It is given by position.
            names[0] = "grad_output"
        assert [parameter[0] for parameter in parameters] == names, name
        for (_, _, default), argument in zip(parameters, arguments, strict=True):
            assert bool(default) == argument.has_default_value(), (name, argument.name)
            if default:
                ours = parse_default(default)
                assert argument.default_value in (ours, [ours] * (argument.N or 1)), (name, argument.name)


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.ops = set()

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **(kwargs or {}))
        self.ops.add(str(op))
        return result


def called_ops(cases, inputs):
    graph = make_fx(lambda *arguments: tree_leaves([case(*arguments) for case in cases]), pre_dispatch=True)(
        *inputs
    ).graph
    return {str(node.target) for node in graph.nodes}


def test_every_entry_has_a_case_and_every_case_runs():
    recorder = Recorder()
    for table in TABLES:
        defined = set()
        for dtype in table.dtypes:
            inputs = table.inputs(dtype, 11)
            cases = defined_cases(table, inputs)
            defined.update(cases)
            if table.exported:
                recorder.ops.update(called_ops(cases, inputs))
            else:
                with recorder:
                    defined_cases(table, inputs)
        assert defined == set(table.cases), table.name
    assert ENTRIES - recorder.ops == {f"aten.{name}" for name in SIZED_BY_DATA}


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: F.conv1d(x.long(), x[:, :, None].long()), "aten.convolution"),
        (lambda x: x.half().masked_fill(x > 0, -1e9), "overflows f16"),
        (lambda x: x.byte().clamp(min=-1), "a bound is negative"),
        (lambda x: torch.addmm(x, x, x, alpha=0), "alpha of 0"),
    ],
)
def test_refuses_what_it_cannot_match(function, reason):
    compiled = torch.compile(function, backend="fusee", options={"fallback": "error"})
    with pytest.raises(RuntimeError, match=reason):
        compiled(torch.randn(3, 3))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: F.embedding(i, x),
        lambda x, i: x.index_select(0, i),
        lambda x, i: x.gather(0, i[None]),
        lambda x, i: x[i - 3],
        lambda x, i: x.scatter(0, i[None], 1),
        lambda x, i: x.index_put((i - 3,), x[0]),
    ],
)
def test_a_negative_index_raises_where_eager_does(function):
    inputs = torch.randn(3, 3), torch.tensor([0, -1])
    with pytest.raises((IndexError, RuntimeError)):
        function(*inputs)
    with pytest.raises(IndexError):
        torch.compile(function, backend="fusee", options={"fallback": "error"})(*inputs)
