"""Sizes in .pt2 files that vary, that tracing took for granted, or that come from data."""

import pytest
import torch
import torch.nn.functional as F
from torch.utils._pytree import tree_leaves

import fusee as package
from backend_checks import fusee
from exported import call, check, save

pytestmark = pytest.mark.usefixtures("export_folder")


def test_arithmetic_on_sizes_needs_one_compile():
    def function(x):
        n = x.shape[0]
        halves = x[: (n + 1) // 2] / n**0.5 + n % 3
        return (
            halves,
            torch.arange(n) * (1 / n),
            x[n % 2 :] + 0,
            x.new_full((2,), n / 4),
            x * x.max().item(),
        )

    check(function, *(torch.randn(n, 3) for n in (6, 9, 20, 4)))


@pytest.mark.parametrize("function", [lambda x: x[:2].sum(0), lambda x: x.squeeze() * 2], ids=["slice", "squeeze"])
def test_a_size_of_one_is_right_where_tracing_ruled_it_out(function):
    check(function, *(torch.randn(n, 3) for n in (6, 9, 1, 2)), compiles=2)


FILTERS = torch.linspace(-1, 1, 16).view(2, 2, 2, 2)


@pytest.mark.parametrize(
    ("function", "shape", "cause"),
    [
        (torch.max, (0, 2, 4, 6), "a reduced axis is empty"),
        (lambda x: x.argmin(2), (3, 2, 0, 6), "a reduced axis is empty"),
        (lambda x: F.normalize(x, torch.inf, 3), (3, 2, 4, 0), "a reduced axis is empty"),
        (lambda x: tuple(x.topk(1, 2)), (0, 2, 0, 6), "k is larger than the axis"),
        (lambda x: x[:, :, -1], (0, 2, 0, 6), "it indexes an empty axis"),
        (lambda x: x.narrow(2, 1, 1), (0, 2, 1, 6), "it reaches past the axis"),
        (lambda x: x.unfold(2, 2, 1), (3, 2, 1, 6), "the window is longer than the axis"),
        (lambda x: x.view(x.shape[0], -1), (0, 2, 4, 6), "a size of -1 stands beside one of 0"),
        (lambda x: F.max_pool2d(x, 2, padding=1), (3, 2, 0, 6), "a spatial axis is empty"),
        (lambda x: F.avg_pool2d(x, 2, 1), (3, 2, 1, 6), "the window is larger than the input"),
        (lambda x: F.conv2d(x, FILTERS, padding=2), (3, 2, 4, 0), "a spatial axis is empty"),
        (lambda x: F.conv2d(x, FILTERS), (3, 2, 1, 6), "a spatial axis of the result would be empty"),
        (lambda x: F.interpolate(x, scale_factor=2), (3, 2, 0, 6), "a spatial axis is empty"),
        pytest.param(
            *(lambda x: F.group_norm(x, 1), (3, 2, 0, 6), "a spatial axis is empty"),
            marks=pytest.mark.skipif(torch.__version__ < "2.14", reason="this release's eager does not refuse it"),
        ),
        (F.instance_norm, (3, 2, 1, 1), "only one value for each channel"),
        (lambda x: F.batch_norm(x, None, None, training=True), (1, 2, 1, 1), "only one value for each channel"),
    ],
)
def test_a_small_size_that_eager_refuses_is_an_error(function, shape, cause):
    model = check(function, torch.randn(3, 2, 6, 8), torch.randn(4, 2, 8, 10))
    with pytest.raises((RuntimeError, IndexError, ValueError)):
        function(torch.ones(shape))
    with pytest.raises(RuntimeError, match=cause):
        call(model, torch.ones(shape))


@pytest.mark.parametrize("decompose", [False, True])
def test_an_empty_batch_runs_where_an_empty_image_is_refused(decompose):
    def function(x):
        return F.max_pool2d(F.conv2d(x, FILTERS, padding=1), 2).amax((2, 3))

    check(function, torch.randn(3, 2, 6, 8), torch.randn(4, 2, 8, 10), torch.ones(0, 2, 6, 8), decompose=decompose)
    fusee("compile", "m.pt2", "-o", "m.fusee", "--isa", "baseline")
    model = package.load("m.fusee")
    assert call(model, torch.ones(0, 2, 6, 8))[0].shape == (0, 2)
    with pytest.raises(RuntimeError, match=r"aten\.conv\w+ cannot run if a spatial axis is empty"):
        call(model, torch.ones(3, 2, 0, 8))


def test_only_the_side_that_is_taken_refuses_an_empty_input():
    def function(x, reduces):
        return torch.cond(reduces, lambda x: x.max(), lambda x: x.sum(), (x,))

    yes, no = torch.tensor(True), torch.tensor(False)
    model = check(function, (torch.randn(3), yes), (torch.randn(4), no))
    assert call(model, torch.ones(0), no)[0] == 0
    with pytest.raises(RuntimeError, match="a reduced axis is empty"):
        call(model, torch.ones(0), yes)


def test_the_guards_of_the_export_hold():
    def function(x, y):
        return x + y[:-1] if x.shape[0] % 4 != 0 and x.shape[0] ** 2 < 200 else x

    model = check(function, *((torch.randn(n), torch.randn(n + 1)) for n in (5, 7, 2, 14)))
    for n, guard in ((8, "% 4"), (15, "< 200")):
        with pytest.raises(RuntimeError, match=f"the model was exported for .*{guard}"):
            call(model, torch.randn(n), torch.randn(n + 1))
    with pytest.raises(RuntimeError, match=r"inputs_1 must have the shape|exported for"):
        call(model, torch.randn(5), torch.randn(5))


def masks(x):
    y = x.clone()
    y[x > 0] = y[x > 0] * 2
    return y, x.nonzero(), x.masked_select(x[0] > 0), torch.where(x < 0), torch.zeros((x > 0).sum().item())


def counts(x):
    repeats = (x[0].abs() * 2).long()
    count = (x[1] > 0).sum().item()
    torch._check(count <= 4)
    values = torch.unique((x * 2).round(), return_inverse=True, return_counts=True)
    return x.repeat_interleave(repeats, 1), x.topk(count)[0], x.narrow(1, 0, count), torch.arange(count), values


def positions(x):
    return torch.argwhere(x > 0), x.nonzero(as_tuple=True), x[0, 0].nonzero(as_tuple=True), x[0].abs().long().bincount()


def selected_rows(x):
    rows = x[x[:, 0] > 0]
    both = torch.cat([rows, rows * 2]).softmax(-1) @ x.T
    return both, torch.cond(x.sum() > 0, lambda y: y[:1].clone(), lambda y: torch.cat([y, y]), (x,))


@pytest.mark.parametrize("function", [masks, counts, positions, selected_rows])
def test_sizes_from_data_compile_once_and_are_shipped(function):
    if function is counts and torch.__version__ < "2.16":
        pytest.skip("older releases may trace the results of unique with other dtypes")
    calls = [x := torch.randn(3, 4), -x, x.abs(), -x.abs()]
    check(function, *calls)
    fusee("compile", "m.pt2", "-o", "m.fusee", "--isa", "baseline")
    for x in calls:
        expected = [torch.as_tensor(y) for y in tree_leaves(function(x))]
        torch.testing.assert_close(call(package.load("m.fusee"), x), expected)


def test_a_division_by_a_count_of_zero_raises():
    model = package.load(save("m.pt2", lambda x: x + 7 // x[x > 0].size(0), (torch.ones(2),)))
    assert model([1, 1])[0].tolist() == [4, 4]
    with pytest.raises(RuntimeError, match="division by zero"):
        model([-1, -1])
