"""Writes to a recording's intermediates become values in the native importer, whatever views share their memory."""

import random

import pytest
import torch

import fusee
from backend_checks import assert_like_eager, fused
from exported import save
from fusee._backend import by_tracing

# Each takes and gives a square matrix.
VIEWS = ["{}.t()", "{}[1:, 1:]", "{}[::2, ::2]", "{}[None].squeeze(0)", "{}.detach()", "{}.split(3)[0].split(3, 1)[0]"]
WRITES = [
    "{}.add_(1.5)",
    "{}.relu_()",
    "{}[0] = 7",
    "{}[:, -1].mul_(x[0, 0])",
    "{}.diagonal().neg_()",
    "{}.unbind(1)[0].zero_()",
    "{}.cumsum_(0)",
    "{}.tril_()",
    "{}[torch.tensor([0])] = x[1, 1]",
    "{}.masked_fill_(x[2, 2] > 0, -1)",
]
# Each of these runs in PyTorch, between two regions.
INTERRUPTIONS = ["assert {}.abs().sum() >= 0", "seen.append(torch.rand_like({0}) * {0})", "a.sub_(torch.rand(()))"]


@pytest.fixture(autouse=True)
def untuned_inference(monkeypatch):
    monkeypatch.setenv("FUSEE_EFFORT", "none")
    with torch.no_grad():
        yield


@pytest.fixture
def no_aot_autograd(monkeypatch):
    for name in ("trace_for_inference", "compile_by_tracing"):
        monkeypatch.setattr(by_tracing, name, lambda *_: pytest.fail("AOTAutograd was needed"))


def program(seed, interruptions):
    choose = random.Random(seed).choice
    names, lines = ["a", "b"], ["a, b, seen = x * 2, x.t() + 1, []"]
    for step in range(14):
        name = choose(names)
        lines.append(choose([*WRITES, *interruptions, "seen.append({} * 3)"]).format(name))
        if step % 3 == 0:
            names.append(f"v{step}")
            lines.append(f"v{step} = {choose(VIEWS).format(name if name in 'ab' else choose('ab'))}")
    source = "\n    ".join(["def function(x):", *lines, f"return seen, {', '.join(names)}"])
    print(source)
    scope = {"torch": torch}
    exec(source, scope)
    return scope["function"]


@pytest.mark.parametrize("seed", range(20))
def test_jit_follows_writes_through_views_and_across_regions(no_aot_autograd, seed):
    function = program(seed, INTERRUPTIONS)
    jitted = fusee.jit(function, fallback="error")
    for size in (5, 5, 5, 6, 6, 7, 7) if seed < 4 else (5, 5, 5):
        jitted(torch.randn(size, size))
        assert_like_eager(function, lambda size=size: (torch.randn(size, size),), compiled=jitted)


@pytest.mark.parametrize("seed", range(4))
def test_the_back_end_follows_them_too(no_aot_autograd, seed):
    function = program(seed, [])
    assert_like_eager(function, lambda: (torch.randn(5, 5),), compiled=fused(function))


def through_repeating_views(x):
    y = x * 2
    y[0].expand(3, -1)[1].add_(1)
    y[:, :1].expand(-1, 3)[:, 0].mul_(3)
    y.unfold(0, 2, 1)[1].neg_()
    y[3].expand(2, -1).fill_(4)
    return y, y + 1


def test_a_write_through_a_view_that_repeats_elements_reaches_them_once(no_aot_autograd):
    jitted = fusee.jit(through_repeating_views, fallback="error")
    for size in (5, 5, 6, 6, 7):
        assert_like_eager(through_repeating_views, lambda size=size: (torch.randn(size, size),), compiled=jitted)


def in_a_wider_dtype(x):
    y = x.half()
    y[0].add_(x[1] * 1e-3)
    return y


def to_a_layout(x):
    y = x * 2
    row = y[0]
    y.t_()[0] = 1
    return y, row


def through_another_dtype(x):
    y = x * 2
    y.view(torch.int32)[0].bitwise_and_(0x7FFFFFFF)
    return y + 1


@pytest.mark.parametrize("function", [in_a_wider_dtype, to_a_layout, through_another_dtype])
@pytest.mark.filterwarnings("ignore:Fusee")
def test_other_writes_still_give_eager_s_values(function):
    jitted = fusee.jit(function)
    for _ in range(3):
        x = torch.randn(5, 5)
        torch.testing.assert_close(jitted(x), function(x))


def to_elements_that_share_memory(x):
    windows = torch.empty_strided((3, 3), (1, 1))
    windows[0], windows[2] = x[0, :3], x[1, :3]
    return windows[1] * 2


@pytest.mark.filterwarnings("ignore:Fusee")
def test_a_write_reaches_the_elements_that_share_its_memory(tmp_path):
    function = to_elements_that_share_memory
    for compiled in (fusee.jit(function), torch.compile(function, backend="fusee")):
        for x in torch.randn(3, 5, 5):
            torch.testing.assert_close(compiled(x), function(x))
    with pytest.raises(Exception, match="its strides let elements share memory"):
        fusee.load(save(tmp_path / "m.pt2", function, (x,)))
