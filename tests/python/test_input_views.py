"""Views of an input that the function writes, where that input is itself a view."""

import pytest
import torch

import fusee
from backend_checks import assert_like_eager, fused, fusee_warnings

PARTS = {
    "columns": lambda n: torch.randn(n, 8)[:, :4],
    "later_rows": lambda n: torch.randn(n + 3, 4)[3:],
    "transposed": lambda n: torch.randn(4, n).t(),
}


def returns_views(x):
    x.cumsum_(0)
    rows = x.view(len(x), 2, 2)
    rows[1:].relu_()
    return rows, x[len(x) // 2 :].t(), x.split([1, len(x) - 1])[1], x.expand(2, len(x), 4), x.sum(0)


@pytest.mark.parametrize("part", PARTS)
@pytest.mark.parametrize("wrap", [fused, fusee.jit], ids=["compile", "jit"])
def test_a_returned_view_has_eagers_elements(wrap, part):
    compiled = wrap(returns_views, effort="none")
    for n in (5, 5, 6, 6, 9, 9):
        assert_like_eager(returns_views, lambda n=n: (PARTS[part](n),), compiled=compiled)


@pytest.mark.parametrize("wrap", [fused, fusee.jit], ids=["compile", "jit"])
def test_views_of_inputs_that_overlap(wrap):
    def function(x, y):
        x.add_(1)
        return y[1], x[1:].view(-1, 2, 2)

    def make_inputs(n):
        whole = torch.randn(n, 4)
        return whole[:-2], whole[2:]

    compiled = wrap(function, effort="none")
    for n in (6, 6, 7, 7):
        assert_like_eager(function, lambda n=n: make_inputs(n), compiled=compiled)


@pytest.mark.parametrize("columns", [slice(1, 5), slice(5, 8)], ids=["overlapping", "apart"])
@pytest.mark.parametrize("dynamic", [False, True])
def test_two_blocks_of_a_matrix(dynamic, columns):
    def make_inputs():
        whole = torch.randn(5, 8)
        return whole[:-2, 1:5], whole[2:, columns]

    falls_back = ["blocks of a matrix"] if columns.start < 5 else []
    assert_like_eager(lambda x, y: (x.add_(1), y * 2), make_inputs, falls_back=falls_back, dynamic=dynamic)


@pytest.mark.parametrize(
    ("starts", "falls_back"),
    [
        ([None, (0, 6), (5, 1), None], False),
        ([None, (0, 2), (2, 0), None], True),
        ([(0, 6), (0, 2)], True),
        ([(0, 2), (0, 2)], False),
        ([(0, 2), (0, 1), (3, 5), (0, 6), None], True),
    ],
)
def test_inputs_that_lie_otherwise_in_a_later_call(starts, falls_back):
    def function(x, y):
        x.add_(1)
        return y * 2

    def run(callee, start):
        whole = torch.arange(12.0)
        x, y = (whole[at : at + 4] for at in start) if start else (whole[:4], torch.ones(4))
        return whole, callee(x, y)

    compiled = fused(function, fallback="allow")
    with fusee_warnings() as messages:
        for start in starts:
            torch.testing.assert_close(run(compiled, start), run(function, start))
    assert len(messages) == falls_back


def test_an_offset_that_as_strided_reads_differs_in_a_later_call():
    def function(x):
        return x.add_(1).as_strided((2,), (1,), 0) * 2

    compiled = fused(function, fallback="allow")
    with fusee_warnings():
        for start in (0, 4):
            torch.testing.assert_close(*(callee(torch.arange(9.0)[start:][:4]) for callee in (compiled, function)))


def test_a_view_as_another_dtype_with_symbolic_sizes_runs_in_pytorch():
    assert_like_eager(
        lambda x: x.relu_().view(torch.int16)[: len(x) - 1],
        lambda: (PARTS["columns"](5),),
        falls_back=["as another dtype"],
        dynamic=True,
    )


@pytest.mark.parametrize("update", ["add_", "mul_"])
@pytest.mark.parametrize("part", PARTS)
def test_a_view_that_has_a_gradient(part, update, request):
    if update == "mul_" and part != "columns" and torch.__version__ < "2.15":
        reason = "this AOTAutograd saves the input that it then overwrites, and raises under any back end"
        request.applymarker(pytest.mark.xfail(reason=reason, raises=RuntimeError))

    def scales(x, factor):
        getattr(x, update)(factor)
        return x.view(len(x), 2, 2), x.contiguous().add_(1)

    def run(function, n):
        torch.manual_seed(n)
        x, factor = PARTS[part](n), torch.randn(4, requires_grad=True)
        results = function(x, factor)
        return x, results, torch.autograd.grad([y.square().sum() for y in results], factor)

    compiled = fused(scales, dynamic=True, fallback="allow")
    with fusee_warnings() as messages:
        for n in (5, 6):
            torch.testing.assert_close(run(compiled, n), run(scales, n))
    assert len(messages) == (part == "columns"), messages


def reads_by_strides(x):
    return x.relu_().as_strided((2, 3), (8, 2)) + 1


def writes_by_strides(x):
    x.as_strided((2, 3), (8, 2)).zero_()
    return x + 1


@pytest.mark.parametrize("function", [reads_by_strides, writes_by_strides])
def test_as_strided_of_a_written_slice_runs_in_pytorch(function):
    def run(callee):
        whole = torch.arange(-20.0, 20).view(5, 8)
        return whole, callee(whole[:, :4])

    for compiled in (fused(function, fallback="allow"), fusee.jit(function)):
        torch.compiler.reset()
        with fusee_warnings() as messages:
            for _ in range(2):
                torch.testing.assert_close(run(compiled), run(function))
        assert "as_strided" in messages[0]
    with pytest.raises(RuntimeError, match="applies as_strided to an input"):
        run(fused(function))
