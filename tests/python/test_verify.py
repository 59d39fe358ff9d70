"""The option `verify`. A wrong decomposition stands for a fault in the compiler."""

import re

import pytest
import torch
from torch import nn

from backend_checks import fused, twice
from fusee._backend import decompose


class Doubler(nn.Module):
    def forward(self, x):
        return twice(x)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(8, 8), Doubler(), nn.Tanh())

    def forward(self, x):
        return self.layers(x).sum(1)


def test_it_names_the_first_wrong_op_and_writes_a_reproducer(monkeypatch, tmp_path):
    monkeypatch.setitem(decompose._decompositions(), torch.ops.fusee_test.twice.default, lambda x: x * 2.01)
    with torch.no_grad(), pytest.raises(RuntimeError, match=r"fusee_test.twice.default in layers.1 disagrees") as error:
        fused(Net(), verify=True, dump=tmp_path)(torch.randn(5, 8))
    (script,) = tmp_path.glob("fusee-verify-*/reproduce.py")
    assert str(script) in str(error.value)
    assert re.findall(r"torch\.ops\.[\w.]+", script.read_text()) == ["torch.ops.fusee_test.twice.default"]

    def reproduce():
        exec(compile(script.read_text(), script, "exec"), {"__file__": str(script), "__name__": "reproduce"})

    with pytest.raises(AssertionError, match="not close"):
        reproduce()
    torch.compiler.reset()
    monkeypatch.setitem(decompose._decompositions(), torch.ops.fusee_test.twice.default, lambda x: x * 2)
    reproduce()


def test_right_graphs_pass_with_writes_dropout_and_gradients_that_cancel():
    model = nn.Sequential(nn.Conv1d(3, 4, 3), nn.BatchNorm1d(4), nn.Dropout(), nn.MaxPool1d(2))
    fused(model, verify=True)(torch.randn(5, 3, 40)).square().sum().backward()
    assert model[1].num_batches_tracked == 1
    assert model[0].bias.grad.abs().max() < 1e-3


def test_rounding_that_grows_is_no_fault():
    def chaotic(x):
        for _ in range(8):
            x = (x * 100).sin()
        return x

    x = torch.randn(1000)
    assert (fused(chaotic, verify=True)(x) - chaotic(x)).abs().max() > 0.1
