"""Graphs that are partly or wholly beyond Fusee still get eager's answer."""

import pytest
import torch
from torch._dynamo.exc import BackendCompilerFailed
from torch.testing._internal.two_tensor import TwoTensor

from backend_checks import assert_like_eager, fused, fusee_warnings, twice
from fusee import _native


def matrix():
    return (torch.randn(6, 8),)


@torch.library.custom_op("fusee_test::column_major", mutates_args=())
def column_major(x: torch.Tensor) -> torch.Tensor:
    """Its real strides are not those of its metadata."""
    return x.t().contiguous().t()


@torch.library.custom_op("fusee_test::increment", mutates_args=("x",))
def increment(x: torch.Tensor) -> None:
    x += 1


RECORDED = []


@torch.library.custom_op("fusee_test::record", mutates_args=())
def record(x: torch.Tensor) -> None:
    RECORDED.append(x.sum().item())


column_major.register_fake(torch.empty_like)
record.register_fake(lambda x: None)
record.register_effect(torch.library.EffectType.ORDERED)


def test_one_warning_names_every_op():
    def function(x):
        y = (x + 1).t()
        return twice(y).sin() + y, torch.linalg.matrix_exp(twice(x)[:, :6] / 9)

    assert_like_eager(function, matrix, falls_back=["fusee_test.twice", "aten.linalg_matrix_exp"])
    with pytest.raises(BackendCompilerFailed, match=r"fusee_test\.twice.*aten\.linalg_matrix_exp"):
        fused(function)(*matrix())


def test_a_graph_with_no_fallback_is_one_native_call(graphs):
    fused(lambda x: (x.t() @ x).softmax(1))(*matrix())
    assert isinstance(graphs[0][0], _native.CompiledRegion)


def test_an_op_splits_a_region_only_if_it_must(tmp_path):
    def function(x):
        y = x.exp()
        z = y + twice(x)
        return twice(y), z.sin()

    assert_like_eager(function, matrix, falls_back=["twice"], dump=tmp_path)
    assert not list(tmp_path.glob("*/region_*"))


def test_a_result_with_unexpected_strides():
    def function(x):
        y = column_major(x + 1)
        return y * 2 + x, twice(y.reshape(-1))

    (x,) = matrix()
    with fusee_warnings():
        torch.testing.assert_close(fused(function, fallback="allow")(x), function(x))


def test_a_graph_that_fails_to_compile_runs_whole_in_pytorch():
    def function(x, step):
        return x[::step].sum()

    def inputs():
        return torch.randn(5), 2**60

    lenient = fused(function, dynamic=True, fallback="allow")
    assert_like_eager(function, inputs, compiled=lenient, falls_back=["the whole graph (a size overflows"])
    with pytest.raises(BackendCompilerFailed, match="a size overflows"):
        fused(function, dynamic=True)(*inputs())


def test_a_varying_fill_value_that_may_not_fit_is_checked_by_pytorch():
    compiled = fused(lambda x, n: x.masked_fill(x > 0, n), dynamic=True, fallback="allow")
    x = torch.ones(3, dtype=torch.int8)
    with fusee_warnings():
        assert compiled(x, 100).tolist() == [100] * 3
    with pytest.raises(RuntimeError, match="overflow"):
        compiled(x, 300)


def writes_through_custom_op(x):
    y = x * 2
    increment(y)
    increment(x)
    return x + y


CASES = {
    "complex": (lambda x: torch.view_as_real(torch.fft.fft(x + 1).conj() * 1j) + 1, "aten._fft_r2c"),
    "float8": (lambda x: (x + 1).to(torch.float8_e4m3fn).float() + 1, "float8_e4m3fn"),
    "cond": (
        lambda x: torch.cond(x.sum() > 0, lambda y: twice(y), torch.cos, (x + 1,)) * 2,
        "cond (it holds fusee_test.twice",
    ),
    "custom_write": (writes_through_custom_op, "fusee_test.increment"),
    "unique": (lambda x: x.round().unique_consecutive() * 2 + 1, "aten.unique_consecutive"),
    "float_item": (lambda x: twice(x).softmax(0).clamp(max=x.max().item()), "twice"),
}


@pytest.mark.parametrize("name", CASES)
def test_case(name):
    function, op = CASES[name]
    assert_like_eager(function, matrix, falls_back=[op])


def test_sparse_tensors():
    compiled = torch.compile(lambda x: (x.to_sparse() @ x.t()).relu(), backend="fusee")
    (x,) = matrix()
    with fusee_warnings():
        torch.testing.assert_close(compiled(x), (x @ x.t()).relu())


def test_effects_keep_their_order():
    def function(x):
        record(x + 1)
        record(x)
        return x * 3

    RECORDED.clear()
    with fusee_warnings() as messages:
        assert fused(function, fallback="allow")(torch.ones(2)).tolist() == [3, 3]
    assert RECORDED == [4, 2]
    assert "fusee_test.record" in messages[0]


def test_an_assertion_is_checked_and_is_no_fallback():
    def function(x):
        torch._assert_async((x > 0).all(), "not positive")
        return x.log()

    compiled = fused(function)
    assert compiled(torch.ones(3)).tolist() == [0, 0, 0]
    with pytest.raises(RuntimeError, match="not positive"):
        compiled(-torch.ones(3))


def test_a_wrapper_subclass():
    a, b = torch.randn(5), torch.randn(5)
    result = fused(lambda x: x.sin() + 1)(TwoTensor(a, b))
    torch.testing.assert_close((result.a, result.b), (a.sin() + 1, b.sin() + 1))


def test_a_plain_subclass_keeps_its_class():
    class Tagged(torch.Tensor):
        pass

    result = fused(lambda x: x + 1)(torch.ones(3).as_subclass(Tagged))
    assert type(result) is Tagged
    assert result.tolist() == [2, 2, 2]
