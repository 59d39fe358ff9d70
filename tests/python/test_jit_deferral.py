"""A recording of a new shape skips the heavy ops, unless anything could tell."""

import numpy
import pytest
import torch
from torch import nn

import fusee
from backend_checks import fusee_warnings
from fusee._recording.deferral import Deferral
from jit_checks import Counted


@pytest.fixture(autouse=True)
def inference():
    with torch.no_grad():
        yield


@pytest.fixture
def dropped(monkeypatch):
    """The names of the ops that recordings never ran."""
    names, drop = [], Deferral.drop

    def note(self):
        names.extend(op.overloadpacket.__name__ for op, *_ in self._pending)
        drop(self)

    monkeypatch.setattr(Deferral, "drop", note)
    return names


def test_products_and_convolutions_of_a_new_shape_run_only_natively(dropped):
    layers = nn.Conv1d(4, 8, 3, 2, 1), nn.ReLU(inplace=True), nn.AdaptiveAvgPool1d(6), nn.Linear(6, 5), nn.Softmax(-1)
    call = Counted(nn.Sequential(*layers))
    assert call(torch.randn(2, 4, 20)) == 1
    assert not dropped
    assert [call(torch.randn(n, 4, 20)) for n in (3, 5, 3)] == [2, 3, 3]
    assert dropped.count("convolution") == dropped.count("addmm") == 2


def test_a_value_that_python_reads_is_true():
    weight = torch.randn(8, 8)

    def function(x):
        y = (x @ weight).relu_()
        return y + 1 if y.sum() > 0 else y - 1

    call = Counted(function)
    for rows in range(2, 7):
        call(torch.randn(rows, 8) * (rows % 2))


def test_an_operand_that_is_overwritten_later_keeps_its_value():
    weight = torch.randn(8, 8)

    def function(x):
        own = x + 1
        y = own @ weight
        own.zero_()
        x.mul_(2)
        return y + own

    jitted = fusee.jit(function)
    for rows in range(2, 6):
        ours, theirs = torch.randn(rows, 8).repeat(2, 1, 1).unbind()
        ours, theirs = ours.clone(), theirs.clone()
        torch.testing.assert_close((jitted(ours), ours), (function(theirs), theirs))


@pytest.mark.parametrize("leak", ["list", "numpy", "exception"])
def test_a_tensor_that_escapes_has_its_values(leak):
    weight, kept = torch.randn(8, 8), []

    def function(x):
        y = x @ weight
        if len(x) > 2 and leak == "exception":
            raise ValueError(y)
        if len(x) > 2:
            kept.append(y if leak == "list" else torch.tensor(y.numpy()))
        return y

    jitted, x = fusee.jit(function), torch.randn(3, 8)
    jitted(x[:2].clone())
    with fusee_warnings():
        try:
            jitted(x)
        except ValueError as error:
            kept += error.args
    torch.testing.assert_close(kept, [x @ weight])


def test_a_bad_shape_or_index_raises_eagers_error():
    weight = torch.randn(8, 8)
    jitted = fusee.jit(lambda x, i: (x @ weight)[i])
    jitted(torch.randn(4, 8), torch.tensor([1]))
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        jitted(torch.randn(4, 7), torch.tensor([1]))
    with pytest.raises(IndexError):
        jitted(torch.randn(5, 8), torch.tensor([5]))


@pytest.mark.parametrize(("eager_seconds", "is_recorded"), [(1e-9, False), (1e9, True)])
def test_after_many_shapes_a_new_one_is_recorded_at_once_only_if_that_beats_eager(
    monkeypatch, eager_seconds, is_recorded
):
    call = Counted(nn.Linear(8, 8))
    assert [call(torch.randn(rows, 8)) for rows in range(2, 12)] == list(range(1, 11))
    (shapes,) = call.jitted._new_shapes.values()
    monkeypatch.setattr(shapes._eager, "seconds_for", lambda _: eager_seconds)
    assert [call(torch.randn(20, 8)) for _ in range(3)] == [10 + is_recorded, 11, 11]


def test_a_filter_with_its_channels_last_gives_eagers_layout():
    layer = nn.Conv2d(4, 4, (3, 1), groups=4).to(memory_format=torch.channels_last)

    def function(x):
        y = layer(x)
        y.contiguous().relu_()
        return y

    call = Counted(function)
    for batch in (2, 3, 3):
        call(torch.randn(batch, 4, 6, 5))


@pytest.mark.parametrize("how", ["array", "sparse"])
def test_memory_that_no_op_touches(how):
    weight, array = torch.randn(8, 8), numpy.ones((3, 8), "float32")

    def function(x):
        y = x @ weight
        if len(x) > 2 and how == "array":
            array.fill(0)
        elif len(x) > 2:
            return torch.sparse_coo_tensor([[0]], [y.sum()], (1,), check_invariants=True).to_dense()
        return y

    jitted, expected = fusee.jit(function), torch.ones(3, 8) @ weight
    jitted(torch.randn(2, 8))
    with fusee_warnings():
        actual = jitted(torch.from_numpy(array))
    torch.testing.assert_close(actual, expected if how == "array" else expected.sum()[None])


def test_an_overlap_raises_as_in_eager():
    weight = torch.randn(8, 8)

    def function(x):
        a, b = x @ weight, x @ weight
        a[1:].add_(b[:-1])
        return a[1:].add_((a if len(x) > 3 else b)[:-1])

    jitted = fusee.jit(function)
    jitted(torch.randn(3, 8))
    with pytest.raises(RuntimeError, match="single memory location"):
        jitted(torch.randn(4, 8))


def test_widened_weights_are_not_all_kept(monkeypatch, dropped):
    monkeypatch.setattr("fusee._recording.deferral._MOST_KEPT_BYTES", 300)
    first, second = torch.ones(2, 8, 8, dtype=torch.int8)
    call = Counted(lambda x: x @ first.float() @ second.float())
    assert [call(torch.randn(rows, 8)) for rows in (2, 3)] == [1, 2]
    assert not dropped


def test_shapes_that_keep_coming_are_recorded_in_the_end(monkeypatch):
    call = Counted(nn.Linear(8, 8))
    for rows in range(2, 12):
        call(torch.randn(rows, 8))
    (shapes,) = call.jitted._new_shapes.values()
    monkeypatch.setattr(shapes._eager, "seconds_for", lambda _: 0)
    assert [call(torch.randn(20 + i % 2, 8)) for i in range(36)] == [10] * 32 + [11, 12, 12, 12]
