"""Ops that PyTorch would trace to other values or strides than eager's. Symbolic sizes make it trace them."""

import pytest
import torch
import torch.nn.functional as F

from backend_checks import assert_like_eager, fused


def test_margin_losses_leave_a_nan_out():
    def function(x, labels):
        return F.multi_margin_loss(x, labels[:, 0], reduction="none"), F.multilabel_margin_loss(x, labels)

    def run(callee):
        x = torch.tensor([[1, torch.nan, 2], [0.25, -3, 0.5]], requires_grad=True)
        results = callee(x, torch.tensor([[0, -1, 0], [1, 2, -1]]))
        return results, torch.autograd.grad([y.sum() for y in results], x)

    torch.testing.assert_close(run(fused(function, dynamic=True)), run(function), equal_nan=True)


def test_roll_keeps_the_channels_last():
    assert_like_eager(
        lambda x: (x.roll(1, 2), x.roll((1, 2), (1, 3)), x.roll(3)),
        lambda: (torch.randn(2, 3, 5, 4).contiguous(memory_format=torch.channels_last),),
        dynamic=True,
    )


def test_batch_norm_gives_a_contiguous_or_channels_last_result():
    def function(mean, variance, *images):
        return [F.batch_norm(x, mean, variance, training=training) for x in images for training in (False, True)]

    def make_inputs():
        images = torch.randn(2, 5, 3).transpose(1, 2), torch.randn(2, 5, 8, 3).permute(0, 3, 1, 2)[..., ::2]
        return torch.randn(3), torch.rand(3), *images

    assert_like_eager(function, make_inputs, dynamic=True)


def test_the_last_states_of_an_lstm_have_eagers_shape():
    weights = [torch.randn(12, 3, requires_grad=True) for _ in range(2)]

    def function(x, state):
        return torch.lstm(x, (state, state), weights, False, 1, 0.0, True, False, False)

    x, state = torch.randn(2, 4, 3), torch.randn(1, 4, 3)
    compiled = torch.compile(function, backend="fusee", fullgraph=True, options={"effort": "none"})
    torch.testing.assert_close(compiled(x, state), function(x, state))


@pytest.mark.filterwarnings("ignore:Fusee runs these in PyTorch")
def test_a_bound_that_is_nan_means_what_it_does_in_this_release():
    def function(x):
        return x.clamp(min=torch.nan), x.clamp(max=torch.nan), x.clamp(0, torch.nan), x.clamp_min(torch.nan)

    x = torch.randn(40)
    compiled = torch.compile(function, backend="fusee", options={"effort": "none"})
    torch.testing.assert_close(compiled(x), function(x), equal_nan=True)


def test_a_dropout_that_is_off_returns_its_input():
    def function(x):
        y = x + 1
        F.dropout(y, training=False).add_(1)
        return y

    x = torch.randn(5, 4)
    torch.testing.assert_close(fused(function, dynamic=True, effort="none")(x), function(x))
