"""Sizes, branches and loops that depend on values."""

import operator

import pytest
import torch

import fusee
from backend_checks import assert_like_eager, fused, fusee_warnings
from jit_checks import Counted

CASES = {
    "nonzero": lambda x: ((x > 0).nonzero() * 2 + 1, x.relu().nonzero(), x[0, 0].nonzero()),
    "mask": lambda x: (x[x > 0].exp().sum(), x[x > 9] + 1, x[:, x[0] > 0], x[x[:, 0] > 0]),
    "masked_select": lambda x: (x.masked_select(x[0] > 0), x[0, 0].masked_select(x[0, 0] > 0)),
    "repeat_interleave": lambda x: x.repeat_interleave((x[:, 0].abs() * 2).long(), 0),
    "several_indices": lambda x: (
        x[None].expand(2, -1, -1)[torch.tensor([[0], [1]]), :, x[0] > 0],
        x.index_put((x[:, 0] == x[:, 0].max(), torch.arange(3)), x[0, :3]),
    ),
    "masked_update": lambda x: x.index_put((mask := x > 0,), x[mask].cumsum(0)),
    "unique": lambda x: (x.round().unique(), *x.long().unique(return_inverse=True, return_counts=True)),
    "unique_counts": lambda x: x.round().unique(return_counts=True),
    "empty_statistics": lambda x: (x[x > 9].median().isnan(), x[x > 0].nanmedian().nan_to_num(), x[x > 9].histc(3)),
    "bincount": lambda x: (x[0].abs().mul(3).long().bincount(), x[0].abs().long().bincount(x[1], minlength=2)),
    "size_item": lambda x: torch.arange((x > 0).sum().item()).float().sum() + x,
    "rows": lambda x: torch.cat([rows := x[x[:, 0] > 0], rows * 2]).softmax(-1) @ x.T,
    "cond_of_sizes": lambda x: torch.cond(x.sum() > 0, lambda: x[:2].sin(), lambda: torch.cat([x, x])) * 2,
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


def skip_if_mistraced(name):
    if name.startswith(("unique", "bincount")) and torch.__version__ < "2.16":
        pytest.skip("older releases may trace its results with other dtypes")


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_one_compile_serves_all_values(name, dynamic, graphs):
    skip_if_mistraced(name)
    compiled = fused(CASES[name], dynamic=dynamic)
    for rows in (6, 5, 7, 4) if dynamic else (6,) * 4:
        x = torch.randn(rows, 8)
        torch.testing.assert_close(compiled(x), CASES[name](x))
    assert len(graphs) == 1


@pytest.mark.parametrize("name", ["nonzero", "mask", "unique", "size_item", "rows", "cond_of_sizes"])
def test_sizes_from_data_do_not_split_a_graph(name, tmp_path):
    skip_if_mistraced(name)
    fused(CASES[name], dump=str(tmp_path))(torch.randn(6, 8))
    assert not list(tmp_path.glob("*/region_*"))
    assert any('kind="data"' in file.read_text() for file in tmp_path.glob("*/*.fir"))


@pytest.mark.parametrize("is_used", [False, True])
@pytest.mark.parametrize("holds", [operator.le, operator.eq])
def test_a_check_of_a_size_is_kept(holds, is_used):
    def function(x):
        found = x.nonzero()
        torch._check(holds(found.size(0), 2))
        return found.sum() if is_used or holds is operator.eq else x

    compiled = fused(function)
    torch.testing.assert_close(compiled(x := torch.tensor([1, 0, 1])), function(x))
    with pytest.raises(RuntimeError):
        compiled(torch.tensor([1, 1, 1]))


def test_an_integer_that_is_no_size_may_be_large():
    assert fused(lambda x: x + x.max().item())(torch.tensor([2**40])).item() == 2**41


@pytest.mark.parametrize(
    "name",
    [name for name in CASES if "cond" not in name and "item" not in name and name not in ("as_strided", "while_loop")],
)
def test_jit_replays_one_recording_for_all_values(name):
    skip_if_mistraced(name)
    jitted = Counted(CASES[name])
    x = torch.randn(6, 8)
    for values in (x, -x, torch.randn(6, 8), x.abs(), -x.abs()):
        recordings = jitted(values)
    assert recordings == 1


def test_jit_gives_the_results_of_unique_on_every_release():
    jitted = fusee.jit(CASES["unique"])
    with fusee_warnings():
        for x in torch.randn(3, 6, 8):
            torch.testing.assert_close(jitted(x), CASES["unique"](x))


def test_jit_follows_experts_that_see_only_their_own_rows():
    experts = [torch.nn.Linear(8, 8).requires_grad_(False) for _ in range(3)]

    def mixture(x):
        choice, result = x[:, :3].argmax(1), torch.zeros_like(x)
        for number, expert in enumerate(experts):
            rows = (choice == number).nonzero().squeeze(1)
            y = expert(x[rows][None]).flatten(0, 1)
            result.index_add_(0, rows, y.reshape(-1, y.size(1)).relu())
        return result

    jitted = Counted(mixture)
    before = fusee.reports()
    assert [jitted(torch.randn(rows, 8)) for rows in (4, 4, 4, 4, 9, 9, 30, 30)] == [1, 1, 1, 1, 2, 2, 3, 3]
    assert len([report for report in fusee.reports() if report not in before]) == 2


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * x[x > 0].numel(),
        lambda x: x[x > 0] + x[x < 0],
        lambda x: torch.stack([x.sum(), *x[x > 0]]),
        lambda x: x * 2 if x[x > 0].shape == (2,) else x,
    ],
)
def test_jit_hands_over_what_needs_the_value_of_a_size(function):
    jitted = fusee.jit(function)
    with fusee_warnings() as messages:
        for values in ([1.0, 2, -3, -4], [1.0, -2, -3, -4], [0.0, 0, 0, 5]):
            torch.testing.assert_close(jitted(x := torch.tensor(values)), function(x))
    assert "needs the value of a size that depends on data" in messages[0]


def writes_a_possible_view(x):
    rows = x[x[:, 0] > 0]
    rows[:, 1].contiguous().zero_()
    return rows.sum()


@pytest.mark.parametrize("compile_", [fusee.jit, lambda function: fused(function, fallback="allow")])
@pytest.mark.parametrize("function", [writes_a_possible_view, lambda x: x[:, 0].relu().nonzero().squeeze()])
def test_what_a_size_of_one_would_change_runs_in_eager(function, compile_):
    compiled = compile_(function)
    with fusee_warnings() as messages:
        for signs in ([1, 1, 1], [1, 1, -1], [1, -1, -1]):
            x = torch.tensor(signs)[:, None] * torch.ones(3, 4)
            torch.testing.assert_close(compiled(x), function(x))
    assert "from data" in messages[0] or "depends on data" in messages[0]


@pytest.mark.parametrize("divide", [operator.floordiv, operator.mod])
def test_a_division_by_a_count_of_zero_raises(divide):
    compiled = fused(lambda x: x + divide(7, x[x > 0].size(0)))
    assert compiled(torch.ones(2))[0] == 1 + divide(7, 2)
    with pytest.raises(ZeroDivisionError):
        compiled(-torch.ones(2))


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


def test_the_suppression_of_overlapping_boxes():
    """It is torchvision's op, which is defined here if that package is not installed."""
    try:
        import torchvision  # noqa: F401 (Loading it after a second definition would abort the process.)
    except ImportError:
        torch.library.define("torchvision::nms", "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor")
        torch.library.register_fake(
            "torchvision::nms",
            lambda boxes, *_: boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.long),
        )
    compiled = fused(lambda boxes, scores: torch.ops.torchvision.nms(boxes, scores, 0.5))
    boxes = torch.tensor([[0.0, 0, 4, 4], [0, 1, 4, 5], [0, 2, 4, 6], [9, 9, 10, 10]])
    assert compiled(boxes, torch.tensor([0.9, 0.8, 0.7, 0.1])).tolist() == [0, 2, 3]
    assert compiled(boxes, torch.tensor([0.1, 0.8, 0.7, 0.9])).tolist() == [3, 1]
