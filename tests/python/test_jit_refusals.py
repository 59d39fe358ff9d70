"""What fusee.jit cannot follow still gets eager's answer, with one warning that names the line."""

import collections
import inspect
import threading
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import fusee
from backend_checks import fusee_warnings


def through_numpy(x):
    return torch.from_numpy(x.numpy() * 2)  # here


def counts_its_result(x):
    return x[: len(x[x > 0])] * 2  # here


def reseeds(x):
    torch.manual_seed(3)  # here
    return x + torch.rand(4)


def catches(x):
    try:
        return x[(x[:1] > 0) * 9]  # here
    except IndexError:
        return -x


def reads_ever_new_values(x):
    return x * 2 if x.sum().item() > 0 else x  # here


def uses_a_thread(x):
    results = []
    thread = threading.Thread(target=lambda: results.append(x * 2))  # here
    thread.start()
    thread.join()
    return results[0] + 1


def branches_as_an_op(x):
    return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))  # here


class Rebinding(nn.Module):
    def __init__(self):
        super().__init__()
        self.total = torch.zeros(4)

    def forward(self, x):
        total = self.total + x
        self.total = total  # here
        return total * 2


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("steps", torch.zeros(()))

    def forward(self, x):
        self.steps = self.steps + 1  # here
        return x * self.steps


class Stepping(nn.Module):
    def __init__(self):
        super().__init__()
        self.position = 0

    def forward(self, x):
        self.position += 1  # here
        return x * self.position


class Keeping:
    __slots__ = ("last",)

    def __call__(self, x):
        before = getattr(self, "last", 0)
        self.last = x + 1  # here
        return x - before


def marked_line(code):
    lines, first = inspect.getsourcelines(code)
    return f"{__file__}:{first + next(i for i, line in enumerate(lines) if '# here' in line)}: "


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        (through_numpy, "calls .numpy()"),
        (counts_its_result, "needs the value of a size that depends on data, for shape"),
        (reseeds, "seeds the random generator"),
        (reads_ever_new_values, "more variants than max_variants, which is 3"),
        (uses_a_thread, "cannot be watched"),
        (branches_as_an_op, "calls cond"),
        (Rebinding, "rebinds total"),
        (Counting, "rebinds steps"),
        (Stepping, "changes position"),
        (Keeping, "changes last"),
    ],
)
def test_it_warns_once_and_goes_on(code, reason):
    function, twin = (code(), code()) if isinstance(code, type) else (code, code)
    jitted = fusee.jit(function, max_variants=3, effort="none")
    inputs = torch.randn(6, 4)
    with fusee_warnings() as messages:
        actual = [jitted(x) for x in inputs]
    torch.testing.assert_close(actual, [twin(x) for x in inputs])
    assert len(messages) == 1, messages
    assert marked_line(code) in messages[0]
    assert reason in messages[0]


def test_an_error_that_the_function_catches():
    jitted = fusee.jit(catches)
    with pytest.warns(UserWarning, match="catches an error from aten.index"):
        assert jitted(torch.ones(2)).tolist() == [-1, -1]
    assert jitted(-torch.ones(2)).tolist() == [-1]


def test_a_gradient_is_needed():
    model, x = nn.Linear(4, 2).requires_grad_(False), torch.randn(3, 4)
    jitted = fusee.jit(model)
    with fusee_warnings() as messages:
        assert not jitted(x).requires_grad
    assert not messages
    model.requires_grad_(True)
    with fusee_warnings() as messages:
        for _ in range(3):
            jitted(x).sum().backward()
    assert model.bias.grad.tolist() == [9, 9]
    assert len(messages) == 1
    assert f"{__file__}:" in messages[0]
    assert "needs a gradient" in messages[0]


def test_an_argument_that_may_change():
    jitted = fusee.jit(lambda state, x: state.append(x + 1))
    states = [collections.deque() for _ in range(3)]
    with fusee_warnings() as messages:
        for i, state in enumerate(states):
            jitted(state, torch.tensor(i))
    assert [list(state) for state in states] == [[1], [2], [3]]
    assert len(messages) == 1
    assert "is given a deque" in messages[0]


def test_state_that_changes_before_every_call():
    settings = SimpleNamespace(step=0)
    jitted = fusee.jit(lambda x: x + settings.step, max_variants=3)
    with fusee_warnings() as messages:
        for settings.step in range(7):
            assert jitted(torch.zeros(2)).tolist() == [settings.step] * 2
    assert len(messages) == 1
    assert "changed on every call (step)" in messages[0]


def test_whoever_watches_the_ops_sees_them():
    jitted = fusee.jit(lambda x: x @ x)
    x = torch.randn(4, 4)
    jitted(x)
    with pytest.warns(UserWarning, match="runs it in eager"), FlopCounterMode(display=False) as counter:
        jitted(x)
    assert counter.get_total_flops() == 128
    with pytest.warns(UserWarning, match="under torch.jit.trace or torch.func"):
        torch.testing.assert_close(torch.vmap(jitted)(x[None]), (x @ x)[None])
    with pytest.warns(UserWarning, match="forward-mode"), torch.autograd.forward_ad.dual_level():
        result = jitted(torch.autograd.forward_ad.make_dual(x, torch.eye(4)))
        torch.testing.assert_close(torch.autograd.forward_ad.unpack_dual(result).tangent, 2 * x)


def test_an_argument_is_reordered_on_every_call():
    def function(x, recent):
        recent.move_to_end(next(iter(recent)))
        return x * next(iter(recent.values()))

    jitted, x = fusee.jit(function), torch.ones(2)
    ours, theirs = (collections.OrderedDict(a=1, b=2, c=3) for _ in range(2))
    with pytest.warns(UserWarning, match="in eager"):
        for _ in range(7):
            assert torch.equal(jitted(x, ours), function(x, theirs))
            assert ours == theirs
