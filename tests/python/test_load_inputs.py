"""Inputs that are converted to a model's dtypes: Python's numbers and lists, and the command's files."""

import numpy
import pytest

import fusee
from backend_checks import fusee as command
from onnx_models import save


def call(folder, dtype, value):
    axes = list(numpy.shape(value)) or ""
    file = save(folder / "m.onnx", f"g ({dtype}{axes} x) => (y) {{ y = Cast <to = 11> (x) }}")
    return fusee.load(file, effort="none")(value)[0].tolist()


@pytest.mark.parametrize(
    ("dtype", "value", "expected"),
    [
        ("uint8", [numpy.array([255, 0]), (1, True)], [[255, 0], [1, 1]]),
        ("uint64", [2**63, numpy.int8(1)], [2**63, 1]),
        ("int8", -128, -128),
        ("int32", [], []),
        ("bool", [0, 1], [0, 1]),
        ("bool", numpy.uint8([0, 255]).view(bool), [0, 1]),
        ("float", [2**70, 0.5], [2**70, 0.5]),
        ("float16", [-numpy.inf, 2049], [-numpy.inf, 2048]),
    ],
)
def test_values_that_fit_are_converted(tmp_path, dtype, value, expected):
    assert call(tmp_path, dtype, value) == expected


@pytest.mark.parametrize(
    ("dtype", "value", "misfit"),
    [
        ("uint8", [numpy.array([300, 1])], 300),
        ("uint8", [[numpy.int64(-1)]], -1),
        ("int32", 2**31, 2**31),
        ("int64", [numpy.uint64([2**63])], 2**63),
        ("uint64", [2**63, -1], -1),
        ("int64", [2**70], 2**70),
        ("bool", [2], 2),
        ("float16", 70000, 70000),
        ("float", [numpy.float64([1e39])], "1e.39"),
    ],
)
def test_a_value_out_of_range_is_an_error(tmp_path, dtype, value, misfit):
    with pytest.raises(OverflowError, match=f"the input x .* cannot hold {misfit}"):
        call(tmp_path, dtype, value)


@pytest.mark.parametrize(
    ("dtype", "value"),
    [("int64", 1.5), ("int64", [2**70, 0.5]), ("bool", [0.5]), ("int32", ["1"]), ("float", [None]), ("float", [1j])],
)
def test_a_value_of_another_kind_is_an_error(tmp_path, dtype, value):
    with pytest.raises(TypeError, match="the input x must be"):
        call(tmp_path, dtype, value)


def test_the_command_refuses_a_float_that_bfloat16_cannot_hold(tmp_path):
    file = save(tmp_path / "m.onnx", "g (bfloat16[2] x) => (y) { y = Identity(x) }")
    numpy.save(tmp_path / "x.npy", numpy.float32([numpy.inf, -3.4e38]))
    assert "cannot hold -3.4e+38" in command("run", file, "--input", f"x={tmp_path}/x.npy", code=2).stderr
