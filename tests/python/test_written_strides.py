"""A written tensor keeps its strides, which decide whether a later `contiguous` copies it."""

import pytest
import torch

import fusee
from backend_checks import assert_like_eager, fused

INDEX = torch.tensor([0, 2])
WRITES = {
    "cumsum_": lambda y, other: y.cumsum_(0),
    "tril_": lambda y, other: y.tril_(),
    "index_add_": lambda y, other: y.index_add_(0, INDEX, other[:2]),
    "scatter_": lambda y, other: y.scatter_(0, INDEX[None], 1.0),
    "addmm_": lambda y, other: y.addmm_(other[:, :3], other),
    "a view": lambda y, other: y.t().t().cumprod_(1),
    "out=": lambda y, other: torch.add(other.t(), 1, out=y.t()),
}


def after(write):
    def function(x, other):
        base = x + 1
        write(base.t(), other)
        doubled = base.t() * 2
        doubled.contiguous().add_(1)
        return doubled, base * 3

    return function


def make_inputs():
    return torch.rand(4, 3), torch.rand(3, 4)


@pytest.mark.parametrize("name", WRITES)
def test_later_ops_see_eagers_strides(name):
    function = after(WRITES[name])
    assert_like_eager(function, make_inputs)
    jitted = fusee.jit(function, fallback="error")
    for _ in range(3):
        assert_like_eager(function, make_inputs, compiled=jitted)


def test_the_gradient_passes_through_the_write():
    function = after(WRITES["cumsum_"])
    x = torch.rand(4, 3, requires_grad=True)
    gradients = [torch.autograd.grad(callee(x, None)[0].square().sum(), x) for callee in (fused(function), function)]
    torch.testing.assert_close(*gradients)


def test_jit_resizes_an_empty_output():
    def function(x):
        values, positions = x.new_empty(0), torch.empty(0, dtype=torch.int64)
        torch.max(x, 1, out=(values, positions))
        return values + positions

    jitted = fusee.jit(function)
    for _ in range(3):
        assert_like_eager(function, lambda: (torch.rand(4, 3),), compiled=jitted)
