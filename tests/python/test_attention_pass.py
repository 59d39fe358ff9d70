"""Attention that a PyTorch model spells as separate ops becomes one kernel, however the model is captured."""

import math

import pytest
import torch

import fusee
from backend_checks import fused
from onnx_models import compiles


class Spelled(torch.nn.Module):
    def __init__(self, gives_weights=False):
        super().__init__()
        self.gives_weights = gives_weights

    def forward(self, x, mask):
        q, k, v = x.unflatten(-1, (3, 2, 8)).permute(2, 0, 3, 1, 4)
        weights = (q @ k.transpose(-1, -2) / math.sqrt(8) + mask).softmax(-1)
        result = (weights @ v).transpose(1, 2).flatten(2)
        return (result, weights) if self.gives_weights else (result,)


def inputs(batch=2, length=7, dtype=torch.float32):
    x, mask = torch.randn(batch, length, 48, dtype=dtype), torch.randn(batch, 1, length, length, dtype=dtype)
    mask[0, 0, 1], mask[0, 0, 2, :-1], x[-1, 3, -1] = -math.inf, -math.inf, math.nan
    return x, mask


def attention_kernels(compiled, model, *calls):
    def run():
        for arguments in calls:
            actual = [torch.as_tensor(result) for result in compiled(*arguments)]
            torch.testing.assert_close(actual, list(model(*arguments)), equal_nan=True)

    return sum(row["calls"] for row in compiles(run)[-1].kernels(filter="^attention").rows)


@pytest.fixture(autouse=True)
def untuned(monkeypatch):
    monkeypatch.setenv("FUSEE_EFFORT", "none")


@pytest.mark.parametrize("capture", [fused, lambda model: fused(model, dynamic=True), fusee.jit])
@pytest.mark.parametrize("batch", [1, 2])
@torch.no_grad()
def test_it_is_one_kernel_with_the_nans_of_its_ops(capture, batch):
    model = Spelled()
    assert attention_kernels(capture(model), model, inputs(batch), inputs(batch), inputs(batch)) == 1


@pytest.mark.parametrize("decomposed", [False, True])
def test_so_it_is_in_an_exported_file(tmp_path, decomposed):
    model, length = Spelled(), torch.export.Dim.AUTO
    program = torch.export.export(model, inputs(), dynamic_shapes=({1: length}, {2: length, 3: length}))
    torch.export.save(program.run_decompositions() if decomposed else program, tmp_path / "model.pt2")
    assert attention_kernels(fusee.load(tmp_path / "model.pt2"), model, inputs(), inputs(length=600)) == 1


@pytest.mark.parametrize("keys", [7, 600])
def test_sums_overflow_only_where_those_of_normalised_weights_do(keys):
    def function(q, k, v):
        return ((q @ k.mT).softmax(-1) @ v,)

    def exact(*operands):  # Eager's own sum of 600 terms can be off by more than the tolerance.
        return [result.float() for result in function(*(x.double() for x in operands))]

    q, k, v = torch.randn(3, 2, keys, 8) / 4
    v[0, :, 0], v[0, 0, 1] = 1e38, math.inf
    assert function(q, k, v)[0][0, :, 0].isfinite().all()
    assert attention_kernels(fused(function), exact, (q, k, v)) == 1


def test_weights_that_are_returned_are_computed_once():
    model = Spelled(gives_weights=True)
    assert attention_kernels(fused(model), model, inputs()) == 0


def test_half_scores_overflow_as_in_eager():
    model = Spelled()
    x, mask = torch.full((1, 3, 48), 200, dtype=torch.float16), torch.zeros(3, 3, dtype=torch.float16)
    assert model(x, mask)[0].isnan().all()
    assert attention_kernels(fused(model), model, (x, mask)) == 0
