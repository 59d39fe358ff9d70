"""Which of Dynamo's graphs are recorded, and skip AOTAutograd."""

import pytest
import torch

from backend_checks import assert_like_eager, fused, fusee_warnings, twice
from fusee import _native


def without_gradients(x):
    with torch.no_grad():
        return (x + 1).relu_()


def leaves_gradients_off(x):
    torch.set_grad_enabled(False)
    return x + 1


def is_traced(function, x, **options):
    with _native.Timeline() as timeline:
        assert_like_eager(function, lambda: (x.clone(),), **options)
    return "create_aot_dispatcher_function" in {event.name for event in timeline.events()}


@pytest.mark.parametrize("function", [lambda x: x.exp().t(), without_gradients, lambda x: x.sinc() + torch.tensor(2)])
def test_a_plain_graph_is_recorded(function):
    assert not is_traced(function, torch.randn(3, 4))


@pytest.mark.parametrize(
    ("function", "gradient", "options"),
    [
        (torch.exp, True, {}),
        (torch.exp, False, {"dynamic": True}),
        (lambda x: x.add_(1) * 2, False, {}),
        (twice, False, {"falls_back": ["fusee_test.twice"]}),
    ],
)
def test_any_other_is_traced(function, gradient, options):
    assert is_traced(lambda x: function(x), torch.randn(3, 4, requires_grad=gradient), **options)


@pytest.mark.parametrize(
    "function", [lambda x: (x @ x.mT).t(), lambda x: x.addmm(x, x)[1:], lambda x: x[None] @ x[None]]
)
def test_a_recording_leaves_out_products(function):
    with torch.profiler.profile() as profile:
        fused(function)(torch.ones(3, 3))
    assert "aten::new_zeros" in {event.name for event in profile.events()}
    assert not is_traced(function, torch.randn(3, 3))


def test_an_error_from_a_product_that_was_left_out_is_not_the_callers():
    assert_like_eager(lambda x: 100 // (x @ x), lambda: (torch.ones(3, 3, dtype=torch.long),))


def test_a_product_that_is_left_out_still_raises_eagers_error():
    with pytest.raises(RuntimeError, match="size"), fusee_warnings():
        fused(lambda x: torch.addmm(x.new_ones(4), x, x, beta=0), fallback="allow")(torch.ones(3, 3))


def test_a_recording_has_no_effect():
    calls = []

    @torch.library.custom_op("fusee_test::logged", mutates_args=())
    def logged(x: torch.Tensor) -> torch.Tensor:
        calls.append(1)
        return x.clone()

    logged.register_fake(torch.empty_like)
    with pytest.warns(UserWarning, match="fusee_test.logged"):
        fused(lambda x: logged(x) + 1, fallback="allow")(torch.ones(3))
    assert calls == [1]

    norm = torch.nn.BatchNorm1d(3).requires_grad_(False)
    mean, variance = norm.running_mean, norm.running_var
    fused(lambda x: torch.nn.functional.batch_norm(x, mean, variance, training=True))(torch.ones(4, 3))
    torch.testing.assert_close(mean, torch.full((3,), 0.1))


def test_a_graph_may_leave_gradients_off():
    compiled = fused(leaves_gradients_off)
    for _ in range(2):
        with torch.enable_grad():
            compiled(torch.ones(3))
            assert not torch.is_grad_enabled()
