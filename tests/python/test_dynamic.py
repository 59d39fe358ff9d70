"""Symbolic sizes, strides and scalars."""

import math

import pytest
import torch
from torch.nn import functional

from backend_checks import assert_like_eager, fused, fusee_warnings, twice

CASES = {
    "arithmetic": lambda x: x.reshape(-1)[1::2].sum() + x.shape[0] * x.shape[1] ** 2,
    "division": lambda x: x[: x.shape[0] // 2, x.shape[1] % 3 :] + 1,
    "concatenation": lambda x: torch.cat([x, x[1:] * 2]).t().softmax(1),
    "sizes_out": lambda x: (x + 1, x.shape[0] * 2, x.numel(), x.shape[0] / 2),
    "size_of_a_result": lambda x: (y := torch.cat([x, x]) + 1).view(y.shape[0] // 2, -1)[:, 1:],
    "rounded_size": lambda x: torch.arange(math.floor(x.shape[0] * 1.5)) + x.sum(),
    "float_of_a_size": lambda x: x / math.sqrt(x.shape[1]),
    "resized": lambda x: functional.interpolate((x + 1)[None, None, 1:], scale_factor=2.0),
    "resized_to_a_size": lambda x: functional.interpolate(x[None, None], size=(5, 7), mode="bilinear"),
}


@pytest.mark.parametrize("name", CASES)
def test_one_graph_serves_every_size(name, graphs):
    compiled = fused(CASES[name], dynamic=True)
    for rows, columns in ((6, 11), (9, 37), (20, 8)):
        assert_like_eager(CASES[name], lambda: (torch.randn(rows, columns),), compiled=compiled)  # noqa: B023
    assert len(graphs) == 1


def test_symbolic_strides_and_offsets(graphs):
    def function(x):
        x[0] += 1
        return x.exp()

    compiled = fused(function, dynamic=True)
    for width, start in ((20, 3), (31, 5)):
        assert_like_eager(function, lambda: (torch.randn(9, width)[2:, start:17],), compiled=compiled)  # noqa: B023
    assert len(graphs) == 1


def test_an_integer_may_be_negative(graphs):
    compiled = fused(lambda x, n: x * n + (n - 3) // 2, dynamic=True)
    x = torch.arange(5)
    for n in (7, -4, 2**40, -(2**40)):
        torch.testing.assert_close(compiled(x, n), x * n + (n - 3) // 2)
    assert len(graphs) == 1


@pytest.mark.parametrize("dtype", [torch.int32, torch.bfloat16, torch.float32, torch.float64])
def test_arithmetic_with_a_float_of_the_sizes(dtype, graphs):
    def function(x):
        ratio = x.shape[0] / x.shape[1]
        return x + ratio, x - ratio, ratio - x, x * ratio, x / ratio

    compiled = fused(function, dynamic=True)
    for rows, columns in ((5, 7), (11, 3)):
        x = (torch.randn(rows, columns) * 10).to(dtype)
        torch.testing.assert_close(compiled(x), function(x), rtol=0, atol=0)
    assert len(graphs) == 1


def test_the_maximum_of_an_empty_selection_raises():
    compiled = fused(lambda x: x[x > 0].max() + 1, fallback="allow")
    with fusee_warnings():
        assert compiled(torch.tensor([-1.0, 2.0])) == 3
    with pytest.raises(RuntimeError, match="Expected reduction dim"):
        compiled(torch.tensor([-1.0, -2.0]))


def test_integer_arithmetic_is_pythons(graphs):
    def function(x, n):
        return x + (n * 6364136223846793005 + 1) % 1000003, x + n * n * n // 10**15, x + x.shape[0] * 2**62 % 1000003

    compiled = fused(function, dynamic=True)
    for size, n in ((5, 2), (9, 10**7), (4, -(10**8))):
        torch.testing.assert_close(compiled(torch.arange(size), n), function(torch.arange(size), n))
    assert len(graphs) == 1


def convolve(x, weight):
    return functional.conv1d(x, weight * 2)


def test_a_window_is_specialised(graphs):
    compiled = fused(convolve, dynamic=True)
    for length in (11, 17):
        x, weight = torch.randn(2, 4, length), torch.randn(5, 4, 3)
        torch.testing.assert_close(compiled(x, weight), convolve(x, weight))
    assert len(graphs) == 1


def test_a_window_marked_as_dynamic_stays_so(graphs):
    compiled = fused(convolve, fallback="allow")
    with fusee_warnings():
        for window in (6, 7):
            x, weight = torch.randn(2, 4, 11), torch.randn(5, 4, window)
            torch._dynamo.mark_dynamic(weight, 2)
            torch.testing.assert_close(compiled(x, weight), convolve(x, weight))
    assert len(graphs) == 1


def test_a_float_and_a_bool_that_vary():
    def function(x, scale):
        return x * scale + (x.shape[0] > 4)

    compiled = fused(function, dynamic=True, fallback="allow")
    with fusee_warnings():
        for size, scale in ((3, 0.5), (6, -2.25)):
            torch.testing.assert_close(compiled(torch.ones(size), scale), function(torch.ones(size), scale))


def test_sizes_cross_a_fallback(graphs):
    def function(x):
        y = torch.cat([x, x + 1])
        return twice(y.t()).reshape(y.shape[0], -1) + y

    compiled = fused(function, dynamic=True, fallback="allow")
    with fusee_warnings():
        for x in (torch.randn(3, 5), torch.randn(7, 4)):
            torch.testing.assert_close(compiled(x), function(x))
    assert len(graphs) == 1


@pytest.mark.parametrize("after", [twice, lambda x: twice(x).cumsum(0) + x], ids=["returned", "read_again"])
def test_a_region_needs_a_stride_that_a_later_fallback_has_too(after, graphs):
    def function(x):
        return after(x.diagonal(3, 0, 2).cumsum(-1))

    compiled = fused(function, dynamic=True, fallback="allow")
    with fusee_warnings() as messages:
        for x in (torch.randn(6, 2, 6), torch.randn(9, 4, 9)):
            torch.testing.assert_close(compiled(x), function(x))
    assert len(graphs) == 1
    assert messages == ["Fusee runs these in PyTorch: fusee_test.twice.default"]


def test_a_size_read_from_a_tensor():
    def function(x, count):
        n = count.item()
        torch._check(n >= 0)
        torch._check(n <= x.shape[0])
        return x[:n].exp(), torch.ones(n, 2).t() + 1

    compiled, x = fused(function, fallback="allow"), torch.randn(6)
    with fusee_warnings():
        for n in (3, 0, 1, 6):
            torch.testing.assert_close(compiled(x, torch.tensor(n)), function(x, torch.tensor(n)))
    with pytest.raises(RuntimeError):
        compiled(x, torch.tensor(7))
