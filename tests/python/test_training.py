import copy

import pytest
import torch
import torch._inductor.config
from torch import nn
from torch.nn import functional

from backend_checks import fused


def mlp():
    return nn.Sequential(nn.Flatten(), nn.Linear(3 * 8 * 8, 19), nn.GELU(), nn.LayerNorm(19), nn.Linear(19, 5))


def cnn():
    layers = [nn.Conv2d(3, 6, 3), nn.BatchNorm2d(6), nn.ReLU(inplace=True), nn.MaxPool2d(2), nn.Dropout()]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(54, 5))


def transformer():
    layer = nn.TransformerEncoderLayer(64, 4, 32, dropout=0.0, batch_first=True)
    return nn.Sequential(nn.Flatten(2), layer, nn.Flatten(), nn.Linear(3 * 64, 5))


@torch._inductor.config.patch(fallback_random=True)
@pytest.mark.parametrize(("make", "freeze"), [(mlp, False), (mlp, True), (cnn, True), (transformer, False)])
def test_steps_match_eager(make, freeze):
    model = make()
    reference = copy.deepcopy(model)
    compiled = fused(model, freeze=freeze)
    for batch in (4, 4, 7):  # The new size makes the graphs symbolic.
        x, labels = torch.randn(batch, 3, 8, 8), torch.randint(5, (batch,))
        for call in (compiled, reference):
            torch.manual_seed(batch)
            functional.cross_entropy(call(x), labels).backward()
            torch.optim.SGD(call.parameters(), lr=0.01).step()
        torch.testing.assert_close([p.grad for p in model.parameters()], [p.grad for p in reference.parameters()])
        torch.testing.assert_close(model.state_dict(), reference.state_dict())


@pytest.mark.parametrize(
    "make",
    [
        lambda parameters: torch.optim.AdamW(parameters, lr=0.01),
        lambda parameters: torch.optim.Adam(parameters, lr=0.01, foreach=True, amsgrad=True),
        lambda parameters: torch.optim.SGD(parameters, lr=0.01, momentum=0.9, foreach=True),
    ],
    ids=["adamw", "adam", "sgd"],
)
def test_an_optimiser_step_is_compiled(make, graphs):
    ours = [torch.randn(5, 3, requires_grad=True), torch.randn(7, requires_grad=True)]
    theirs = copy.deepcopy(ours)
    optimiser = make(ours)
    steps = torch.compile(optimiser.step, backend="fusee", options={"fallback": "error"}), make(theirs).step
    for _ in range(4):
        for a, b in zip(ours, theirs, strict=True):
            a.grad = torch.randn_like(a)
            b.grad = a.grad.clone()
        for step in steps:
            step()
    torch.testing.assert_close(ours, theirs)
    assert 1 <= len(graphs) <= 2


def test_batch_norm_in_a_half_type_updates_its_statistics():
    model, x = nn.BatchNorm1d(4).bfloat16(), torch.randn(9, 4).bfloat16()
    reference = copy.deepcopy(model).float()
    torch.testing.assert_close(fused(model)(x), reference(x.float()).bfloat16())
    torch.testing.assert_close(model.state_dict(), reference.bfloat16().state_dict())


def test_the_backward_graph_is_compiled_too(graphs):
    def function(x, w):
        return (x @ w).tanh().sum()

    x, w = torch.randn(3, 5, requires_grad=True), torch.randn(5, 4, requires_grad=True)
    actual = torch.autograd.grad(fused(function)(x, w), (x, w))
    torch.testing.assert_close(actual, torch.autograd.grad(function(x, w), (x, w)))
    assert len(graphs) == 2


def test_a_result_that_is_a_view_can_be_written():
    def function(x):
        return x.exp().t()

    x = torch.randn(3, 5, requires_grad=True)
    actual, expected = (torch.autograd.grad(f(x * 1).sin().mul_(2).sum(), x) for f in (fused(function), function))
    torch.testing.assert_close(actual, expected)
    fused(lambda x: (x + 1).t())(x).mul_(3).sum().backward()
    torch.testing.assert_close(x.grad, torch.full_like(x, 3))


@pytest.mark.parametrize("freeze", [False, True])
def test_autocast(freeze):
    model, x = nn.Sequential(nn.Linear(24, 17), nn.ReLU()), torch.randn(4, 24)
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
        actual = fused(model, freeze=freeze)(x)
        assert actual.dtype == torch.bfloat16
        torch.testing.assert_close(actual, model(x))
