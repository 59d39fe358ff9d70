"""Tensors at odd addresses are used where they lie, and every copy that a call does make can be seen."""

import numpy
import pytest
import torch
from torch import nn

import fusee
from backend_checks import fused, fusee_warnings, twice
from fusee import _native
from onnx_models import normal, save


@pytest.fixture(autouse=True)
def untuned_inference(monkeypatch, fresh_compiler):
    monkeypatch.setenv("FUSEE_EFFORT", "none")
    with torch.no_grad():
        yield


def at_odd_address(tensor):
    memory = torch.frombuffer(bytearray(1 + tensor.nbytes), dtype=tensor.dtype, offset=1)
    moved = memory.view(tensor.shape)
    memory.view(torch.uint8).numpy()[:] = tensor.contiguous().view(-1).view(torch.uint8).numpy()
    return moved


class Mixed(nn.Module):
    """Reads weights in each way that kernels have: gathered, broadcast, as filters and as matrices."""

    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(50, 40)
        self.layers = nn.Sequential(
            nn.Conv2d(3, 8, 3), nn.Conv2d(8, 8, 3, groups=8), nn.LayerNorm(36), nn.Linear(36, 19)
        )

    def forward(self, ids):
        return self.layers(self.table(ids))


@pytest.mark.parametrize(
    ("wrap", "freeze", "dtype", "options"),
    [
        (fused, False, torch.float32, {}),
        (fused, True, torch.float64, {"isa": "baseline"}),
        (fusee.jit, True, torch.bfloat16, {}),
    ],
)
def test_odd_addresses_give_the_same_bits_with_no_copy(wrap, freeze, dtype, options):
    if options and not _native.runs_avx2():
        options = {}
    net, ids = Mixed().to(dtype).eval(), torch.randint(50, (2, 3, 9))
    compiled = wrap(net, freeze=freeze, **options)
    compiled(ids)
    expected = compiled(ids)
    for parameter in net.parameters():
        parameter.data = at_odd_address(parameter.data)
    compiled(ids)
    with _native.Timeline() as timeline:
        assert torch.equal(compiled(at_odd_address(ids)), expected)
    assert "run" in (names := {event.name for event in timeline.events()})
    assert not names & {"copy", "prepare weights"}
    assert not fusee.reports()[-1].copies


def test_an_input_at_an_odd_address_is_written_in_place():
    x = at_odd_address(torch.arange(100.0))
    fused(lambda x: x.mul_(2).sum())(x)
    assert x.tolist() == list(range(0, 200, 2))
    assert not fusee.reports()[-1].copies


@pytest.mark.parametrize("freeze", [False, True])
def test_strided_weights_need_no_copy(freeze):
    net, x = nn.Sequential(nn.Linear(8, 16), nn.Linear(16, 4)), torch.randn(3, 8)
    net[0].weight.data = torch.randn(8, 16).t()
    net[1].weight.data = torch.randn(4, 40)[:, 3:35:2]
    compiled = fused(net, freeze=freeze)
    torch.testing.assert_close(compiled(x), net(x))
    net[1].weight.data[2] = 1
    torch.testing.assert_close(compiled(x), net(x))
    assert not fusee.reports()[-1].copies


def test_the_copy_of_an_input_is_in_the_report_and_the_trace(graphs, tmp_path):
    fused(lambda x: x + 1)(torch.ones(2, 3))
    with _native.Timeline() as timeline:
        for x in (torch.ones(3, 2).t(), torch.ones(3, 2).t(), torch.ones(2, 3)._neg_view()):
            graphs[0][0]([x])
    assert [event.name for event in timeline.events()].count("copy") == 3
    report = fusee.reports()[-1]
    assert {what.split(", ")[1]: size for what, size in report.copies.items()} == {
        "for its layout": 48,
        "for its negation bit": 24,
    }
    report.save(tmp_path / "page.html")
    for text in (str(report), (tmp_path / "page.html").read_text()):
        assert "copied so far: 48 bytes of input" in text


def test_new_values_that_cannot_be_written_in_place_are_in_the_report():
    x = torch.arange(6.0)
    fused(lambda x: x.copy_(x.flip(0)))(x)
    assert x.tolist() == [5, 4, 3, 2, 1, 0]
    assert ["copy"] in [row["ops"] for row in fusee.reports()[-1].kernels().rows]
    assert not fusee.reports()[-1].copies

    with fusee_warnings():
        fused(lambda x: twice(x.add_(1)), fallback="allow")(x)
    ((what, size),) = fusee.reports()[-1].copies.items()
    assert (what.split(", ")[1], size) == ("to give it its new values", 24)


def test_a_model_file_copies_only_an_array_that_is_not_dense(tmp_path):
    model = fusee.load(save(tmp_path / "m.onnx", "g (float[4, 4] x) => (float[4, 4] y) { y = Neg(x) }"))
    x = normal(4, 4)
    odd = numpy.frombuffer(b"\0" + x.tobytes(), "float32", offset=1).reshape(4, 4)
    numpy.testing.assert_array_equal(model(odd)[0], -x)
    assert not fusee.reports()[-1].copies
    numpy.testing.assert_array_equal(model(x.T)[0], -x.T)
    assert fusee.reports()[-1].copies == {"input x, for its layout": 64}
