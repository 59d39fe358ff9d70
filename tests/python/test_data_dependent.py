"""Sizes, branches and loops that depend on values."""

import pytest
import torch

from backend_checks import assert_like_eager, fused

CASES = {
    "nonzero": lambda x: ((x > 0).nonzero() * 2 + 1, x.relu().nonzero(), x[0, 0].nonzero()),
    "mask": lambda x: (x[x > 0].exp().sum(), x[x > 9] + 1, x[:, x[0] > 0], x[x[:, 0] > 0]),
    "masked_select": lambda x: (x.masked_select(x[0] > 0), x[0, 0].masked_select(x[0, 0] > 0)),
    "repeat_interleave": lambda x: x.repeat_interleave((x[:, 0].abs() * 2).long(), 0),
    "item": lambda x: x + x.argmin().neg().item(),
    "float_item": lambda x: x.clamp(max=x.mean().item()).masked_fill(x < 0, x.max().item()),
    "as_strided": lambda x: x.exp()[1].as_strided((2, 2), (9, 1)) + x.view(torch.int32)[0, 0],
    "cond": lambda x: torch.cond(x.sum() > 0, lambda y: (y @ y.t()).sin(), lambda y: y[:, :1] * y[:, 1], (x + 1,)) * 2,
    "nested_cond": lambda x: torch.cond(
        x[0, 0] > 0, lambda: torch.cond(x[0, 1] > 0, lambda: x.cos(), lambda: x + x.shape[0]), lambda: x * 2
    ),
    "while_loop": lambda x: torch.while_loop(
        lambda n, y: y.abs().max() < 50, lambda n, y: (n + 1, y * 2 + x), (torch.tensor(0), x + 1)
    ),
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_one_compile_serves_all_values(name, dynamic, graphs):
    compiled = fused(CASES[name], dynamic=dynamic)
    for rows in (6, 5, 7, 4) if dynamic else (6,) * 4:
        x = torch.randn(rows, 8)
        torch.testing.assert_close(compiled(x), CASES[name](x))
    assert len(graphs) == 1


def test_the_side_that_is_not_taken_cannot_fail():
    compiled = fused(lambda x, i: torch.cond(i < 3, lambda: x[i[None]], lambda: x[:1] * 0))
    assert [compiled(torch.ones(3), torch.tensor(i)).item() for i in (1, 7)] == [1, 0]


@pytest.mark.parametrize("name", ["mask", "cond"])
def test_gradients(name):
    # In float32, eager's own gradient of sin(y @ y.t()) is further from the truth than the tolerance.
    x = torch.randn(6, 8, dtype=torch.float64, requires_grad=True)
    actual, expected = (
        torch.autograd.grad(sum(y.sum() for y in function(x)), x) for function in (fused(CASES[name]), CASES[name])
    )
    torch.testing.assert_close(actual, expected)


def test_inputs_that_overlap_are_written():
    def function(a, b):
        a.mul_(2)
        return a.sum() + b

    def overlapping():
        x = torch.randn(4, 6)
        return x[1:, ::2], x[2]

    assert_like_eager(function, overlapping)
