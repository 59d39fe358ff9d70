"""Strides, sharing and writes to inputs. Nothing here may warn."""

import pytest
import torch
from torch import nn

from backend_checks import assert_like_eager, fused


def matrix():
    return (torch.randn(6, 8),)


RESULTS = {
    "input": lambda x: x,
    "no_op_is_fresh": lambda x: (x * 1, x + 0, x.clone()),
    "equal_results_are_separate": lambda x: (x + 1, x + 1),
    "one_result_twice": lambda x: (x + 1,) * 2,
    "view_of_input": lambda x: (x[1:, ::2], x.t(), x + 1),
    "views_of_each_other": lambda x: (y := x.exp(), y[2], y.view(-1), y.t()),
    "sliced_intermediate": lambda x: x.exp()[1:, ::3],
    "expanded_intermediate": lambda x: x.sum(0).expand(5, 8),
    "split_intermediate": lambda x: x.exp().split(3, 1),
    "overlapping_intermediate": lambda x: x.exp().unfold(1, 3, 1),
    "strided_past_its_view": lambda x: x.exp()[1].as_strided((2, 2), (9, 1)),
    "reinterpreted": lambda x: (x + 1).view(torch.int32),
    "transposed": lambda x: x.t() + 1,
    "channels_last": lambda x: x.view(2, 3, 2, 4).contiguous(memory_format=torch.channels_last) + 1,
    "constant_is_fresh": lambda x: (torch.tensor([1.0, 2.0]), torch.ones(3), x + torch.tensor([3.0] * 8)),
    "empty": lambda x: x[:0] + 1,
    "not_tensors": lambda x: (x + 1, None, 3, x.shape[0] / 4),
}


@pytest.mark.parametrize("name", RESULTS)
def test_results(name):
    assert_like_eager(RESULTS[name], matrix)


def test_a_later_call_leaves_an_earlier_result_alone():
    compiled = fused(lambda x: (x + 1, torch.ones(3)))
    first, ones = compiled(torch.zeros(3))
    ones.zero_()
    assert compiled(torch.ones(3))[1].tolist() == first.tolist() == [1, 1, 1]


INPUTS = {
    "transposed": lambda: torch.randn(8, 6).t(),
    "sliced": lambda: torch.randn(9, 20)[2:8, 3:19:2],
    "expanded": lambda: torch.randn(8).expand(6, 8),
    "overlapping": lambda: torch.randn(13).unfold(0, 8, 1),
    "empty": lambda: torch.randn(0, 8),
    "negated": lambda: torch.randn(6, 8, dtype=torch.complex64).conj().imag,
    "misaligned": lambda: torch.frombuffer(bytearray(range(40, 73)), dtype=torch.float32, offset=1).view(1, 8),
    "parameter": lambda: nn.Parameter(torch.randn(6, 8), requires_grad=False),
}


@pytest.mark.parametrize("name", INPUTS)
def test_inputs(name):
    assert_like_eager(lambda x: (x * 2, x[:, 1:].sum(1)), lambda: (INPUTS[name](),))


def write_all(x):
    before = x * 2
    return before, x.add_(1), x * 2


def write_part(x):
    x[1] = 7
    x[:, ::2].mul_(3)
    return x.sum(0), x[2]


@pytest.mark.parametrize("function", [write_all, write_part])
@pytest.mark.parametrize("layout", ["transposed", "sliced", "parameter"])
def test_writes(function, layout):
    assert_like_eager(function, lambda: (INPUTS[layout](),))


def test_inputs_that_swap():
    def swap(x, y):
        old = x.clone()
        x.copy_(y)
        y.copy_(old)

    assert_like_eager(swap, lambda: (torch.randn(5), torch.randn(5)))


def test_a_write_shows_in_an_overlapping_input():
    def write(x, y):
        x.neg_()
        return y + 1

    def overlapping():
        base = torch.randn(20)
        return base[2:12], base[7:17]

    inputs = overlapping()
    base = inputs[0]._base.clone()
    expected = write(base[2:12], base[7:17])
    torch.testing.assert_close(fused(write)(*inputs), expected)
    torch.testing.assert_close(inputs[0]._base, base)


def test_results_ignore_the_default_device_and_dtype(graphs):
    x = torch.ones(3)
    fused(lambda x: x + 1)(x)
    torch.set_default_dtype(torch.float64)
    try:
        with torch.device("meta"):
            (result,) = graphs[0][0]([x])
    finally:
        torch.set_default_dtype(torch.float32)
    torch.testing.assert_close(result, x + 1)
