"""Ops that have no C++ entry, and are compiled through PyTorch's decompositions."""

import pytest
import torch
from torch.nn import functional

from backend_checks import assert_like_eager, fused, fusee_warnings, twice
from fusee._backend import decompose

aten = torch.ops.aten
NAN, INF = float("nan"), float("inf")
SPECIAL = torch.tensor([NAN, INF, -INF, 0.0, -0.0, 1.0, -1.0, 0.5, 3.0, -3.0, 1e-30, 100.0, -100.0])


def every_pair():
    return torch.cartesian_prod(SPECIAL, SPECIAL).t().contiguous().unbind()


POINTWISE = {
    "binary_cross_entropy_backward": lambda g, x: aten.binary_cross_entropy_backward(g, x, x.flip(0), None, 0),
    "binary_cross_entropy_with_logits": lambda x, y: aten.binary_cross_entropy_with_logits(x, y, None, None, 0),
    "gelu_backward": lambda g, x: aten.gelu_backward(g, x),
    # In float64, since 1 - tanh(x)^2 cancels all but the last bits of a float32 tanh, here and in eager.
    "gelu_backward_tanh": lambda g, x: aten.gelu_backward(g.double(), x.double(), approximate="tanh"),
    "glu_backward": lambda g, x: aten.glu_backward(g, torch.cat([x.flip(0), x]), 0),
    "hardsigmoid_backward": lambda g, x: aten.hardsigmoid_backward(g, x),
    "heaviside": lambda x, y: aten.heaviside(x, y),
    "huber_loss": lambda x, y: aten.huber_loss(x, y, 0),
    "huber_loss_backward": lambda g, x: aten.huber_loss_backward(g, x, x.flip(0), 0, 1.0),
    "leaky_relu_backward": lambda g, x: aten.leaky_relu_backward(g, x, 0.1, False),
    "logaddexp2": lambda x, y: aten.logaddexp2(x, y),
    "logit": lambda x, _: (aten.logit(x), aten.logit(x, 0.1)),
    "copies": lambda x, y: (x.narrow_copy(0, 2, 5), torch.permute_copy(y.view(13, 13), (1, 0))),
    "more_copies": lambda x, y: (torch.view_copy(x, (13, 13)), torch.unbind_copy(y[:2])),
    "mish_backward": lambda g, x: aten.mish_backward(g, x),
    "mse_loss": lambda x, y: aten.mse_loss(x, y, 0),
    "mse_loss_backward": lambda g, x: aten.mse_loss_backward(g, x, x.flip(0), 0),
    "native_dropout_backward": lambda g, x: aten.native_dropout_backward(g, x > 0, 2.0),
    "prelu_backward": lambda g, x: aten._prelu_kernel_backward(g, x, x.flip(0)),
    "sigmoid_backward": lambda g, x: aten.sigmoid_backward(g, x),
    "sinc": lambda x, _: aten.sinc(x),
    "smooth_l1_loss": lambda x, y: aten.smooth_l1_loss(x, y, 0),
    "soft_margin_loss": lambda x, y: aten.soft_margin_loss(x, y, 0),
    "softplus_backward": lambda g, x: aten.softplus_backward(g, x, 1, 20),
    "special_entr": lambda x, _: aten.special_entr(x),
    "special_xlog1py": lambda x, y: aten.special_xlog1py(x, y),
    "tanh_backward": lambda g, x: aten.tanh_backward(g, x),
    "threshold_backward": lambda g, x: aten.threshold_backward(g, x, 0),
}
WOULD_DIFFER = {
    "linspace": lambda *_: torch.linspace(-4.3, 50, 77, dtype=torch.int64),
    "channel_shuffle": lambda x, _: functional.channel_shuffle(x[:64].view(2, 2, 2, 8).permute(0, 3, 1, 2), 2),
}


def together(functions):
    return lambda x, y: {name: function(x, y) for name, function in functions.items()}


def test_special_values():
    assert_like_eager(together(POINTWISE), every_pair)


def test_a_decomposition_that_differs_from_eager_is_not_used():
    assert_like_eager(together(WOULD_DIFFER), every_pair, falls_back=[f"aten.{name}." for name in WOULD_DIFFER])


@pytest.mark.parametrize("dynamic", [False, True])
def test_results_keep_the_strides_of_the_original_op(dynamic):
    def function(x):
        return functional.pixel_shuffle(x, 2), functional.pixel_unshuffle(x, 2), x.rot90(1, (2, 3)), x.nansum(2)

    def channels_last():
        return (torch.randn(3, 8, 4, 6).contiguous(memory_format=torch.channels_last),)

    assert_like_eager(function, channels_last, dynamic=dynamic)


def test_a_decomposition_may_specialise_a_size(monkeypatch):
    def by_rows(x):
        return torch.stack([row * 2 for row in x])

    monkeypatch.setitem(decompose._decompositions(), torch.ops.fusee_test.twice.default, by_rows)
    compiled = fused(lambda x: twice(x + 1) + x, dynamic=True)
    for x in (torch.randn(5, 3), torch.randn(4, 3)):
        torch.testing.assert_close(compiled(x), 3 * x + 2)


def test_an_op_with_a_piece_that_cannot_be_compiled_runs_whole(monkeypatch):
    monkeypatch.setitem(decompose._decompositions(), torch.ops.fusee_test.twice.default, torch.special.airy_ai)
    assert_like_eager(lambda x, _: twice(x), every_pair, falls_back=["twice.default (aten.special_airy_ai"])


def test_a_decomposition_may_write_to_its_lists():
    def function(x, i):
        return aten._unsafe_masked_index(x, i < 3, [i], 7.0)

    assert_like_eager(function, lambda: (torch.randn(3), torch.tensor([2, 5, 0])))


def test_foreach_ops():
    def function(*xs):
        ys = torch._foreach_addcdiv(xs, torch._foreach_sqrt(torch._foreach_abs(xs)), torch._foreach_exp(xs), value=-2)
        torch._foreach_lerp_(xs, torch._foreach_maximum(ys, [0.5, 1]), 0.1)
        return torch._foreach_norm(ys), torch._foreach_pow(2, xs), torch._foreach_add(xs, ys, alpha=3)

    assert_like_eager(function, lambda: (torch.randn(3, 5), torch.randn(7)))


@pytest.mark.parametrize(
    "function",
    [functional.nll_loss, lambda x, i: x.index_add(0, i, x), lambda x, i: x.index_copy(0, i, x)],
    ids=["nll_loss", "index_add", "index_copy"],
)
def test_a_negative_index_raises_where_it_does_in_eager(function):
    with fusee_warnings(), pytest.raises((IndexError, RuntimeError), match=r"out of (bounds|range)|-1"):
        fused(function, fallback="allow")(torch.randn(3, 4), torch.tensor([0, -1, 1]))


def test_soft_margin_loss_overflows_as_in_eager():
    def function(x, y):
        return [
            functional.soft_margin_loss(x[:n], y[:n], reduction=r) for n, r in ((3, "none"), (2, "mean"), (2, "sum"))
        ]

    assert_like_eager(function, lambda: torch.tensor([[0.5, -1, 5], [1, 1, -5]]).half().unbind())


def test_linspace_between_tensors():
    def ends():
        return torch.tensor(4.3), torch.tensor(-3)

    assert_like_eager(lambda a, b: torch.linspace(a, b, 50), ends)
    assert_like_eager(lambda a, b: torch.linspace(a, b, 50, dtype=torch.int32), ends, falls_back=["linspace"])
