"""What an ONNX file leaves open about its inputs, the options that settle it, and random ops."""

import os

import numpy
import onnx
import pytest

import fusee
from backend_checks import fusee as command
from onnx_models import check, compiles, dumped_run_graph, normal, save


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def test_an_input_with_a_default_may_be_given_by_name(path):
    text = "g (float[n] a, float[n] x, float[1] b) => (float[n] y) { s = Mul(x, a)  y = Add(s, b) }"
    model = fusee.load(save(path, text, a=numpy.float32([2, 3]), b=numpy.float32([10])))
    os.remove(path)
    assert ([port.name for port in model.inputs], [port.name for port in model.optional_inputs]) == (["x"], ["a", "b"])
    assert model([1, 1])[0].tolist() == [12, 13]
    assert model([1, 1], b=[0.5])[0].tolist() == [2.5, 3.5]
    assert model(b=[1], x=[1, 2, 3], a=[3, 2, 1])[0].tolist() == [4, 5, 4]
    assert model([2, 1])[0].tolist() == [14, 13]


def test_the_option_shape_leaves_an_input_with_a_default_optional(path):
    file = save(path, "g (float[n] x, float[m] b) => (float[n] y) { y = Add(x, b) }", b=numpy.float32([10]))
    model = fusee.load(file, shape={"b": (2,)})
    assert model([1, 2])[0].tolist() == [11, 12]
    assert model([1, 2], b=[3, 4])[0].tolist() == [4, 6]
    with pytest.raises(RuntimeError, match=r"b must have the shape \[2\]"):
        model([1, 2], b=[3])
    with pytest.raises(RuntimeError, match="gives 2 axes"):
        fusee.load(file, shape={"b": (2, 2)})
    command("compile", file, "-o", f"{file}.fusee", "--fixed-shape", "b=2", "--shape", "x=2", "--effort", "none")
    assert [port.name for port in fusee.load(f"{file}.fusee").inputs] == ["x", "b"]


def test_an_input_without_a_rank_takes_that_of_the_call_or_of_a_flag(path):
    file = save(path, "g (float[] x) => (float[] y) { y = MatMul(x, w) }", w=normal(6, 3))
    model = fusee.load(file)
    assert model.inputs[0].shape is None
    assert len(compiles(lambda: [check(model, file, normal(*shape, 6)) for shape in ((2,), (2, 4), (5,), ())])) == 3
    assert "has no rank" in command("compile", file, "-o", f"{file}.fusee", code=2).stderr
    command("compile", file, "-o", f"{file}.fusee", "--shape", "x=2x6", "--effort", "none")
    check(fusee.load(f"{file}.fusee"), file, normal(7, 6))


def test_axes_of_one_name_may_differ_in_size(path):
    file = save(path, "g (float[None, None] x, float[None] b) => (float[?, ?] y) { s = Tanh(x)  y = Add(s, b) }")
    model = fusee.load(file)
    assert (
        len(
            compiles(lambda: [check(model, file, normal(n, m), normal(m)) for n, m in ((4, 4), (2, 9), (3, 5), (6, 6))])
        )
        == 2
    )
    with pytest.raises(RuntimeError, match="do not broadcast"):
        model(normal(2, 3), normal(4))


def test_the_option_shape_fixes_axes(path):
    file = save(path, "g (float[n, h, w] x) => (float[n, h, w] y) { y = Softmax(x) }")
    model = fusee.load(file, shape={"x": (None, 5, 7)})
    assert model.inputs[0].shape == ("n", 5, 7)
    for n in (2, 3):
        check(model, file, normal(n, 5, 7))
    with pytest.raises(RuntimeError, match="x"):
        model(normal(2, 5, 8))
    assert "f32[2, 5, 7]" in dumped_run_graph(file, normal(2, 5, 7), shape={"x": (2, 5, 7)})
    assert len(compiles(lambda: fusee.load(file, shape={"x": (2, 5, 7)}))) == 1

    command("compile", file, "-o", f"{file}.fusee", "--fixed-shape", "x=?x5x7", "--effort", "none")
    check(fusee.load(f"{file}.fusee"), file, normal(4, 5, 7))
    for shape, cause in (
        ({"z": (1,)}, "no such input"),
        ({"x": (1, 2)}, "gives 2 axes"),
        ({"x": (1, -2, 3)}, "cannot be"),
    ):
        with pytest.raises((RuntimeError, ValueError), match=cause):
            fusee.load(file, shape=shape)


def test_nodes_may_be_in_any_order_but_not_in_a_cycle(path):
    model = onnx.load(
        save(
            path,
            """g (float[n] x, bool flag) => (float[n] y) { a = Neg(x)  b = Exp(a)
        y = If <then_branch = t () => (float[n] p) { c = Abs(b)  p = Add(c, a) }, else_branch = e () =>
        (float[n] q) { q = Neg(b) }> (flag) }""",
        )
    )
    model.graph.node.reverse()
    onnx.save(model, path)
    check(fusee.load(path), str(path), normal(5), numpy.array(True))
    with pytest.raises(RuntimeError, match="nothing before it defines"):
        fusee.load(save(path, "g (float[2] x) => (float[2] y) { a = Add(x, y)  y = Neg(a) }"))


RANDOM = """g (float[n] x) => (float[n] a, float[n] b, float[n] c, float[n] d, int32[1, 4000] e) {
    a = RandomNormalLike <mean = 2.0, scale = 3.0> (x)  b = RandomNormalLike <mean = 2.0, scale = 3.0> (x)
    c = RandomUniformLike <low = -1.0, high = 5.0> (x)  d = Bernoulli(x)  e = Multinomial <sample_size = 4000>
    (logits) }"""


def test_random_ops_have_their_distributions_and_follow_the_seed(path):
    file = save(path, RANDOM, logits=numpy.log(numpy.float32([[0.1, 1e-30, 0.6, 0.3]])))
    command("compile", file, "-o", f"{file}.fusee", "--effort", "none")
    x = numpy.full(20_000, 0.25, "float32")
    model = fusee.load(file, seed=7, verify=True)
    a, b, c, d, e = model(x)
    numpy.testing.assert_allclose([a.mean(), a.std(), numpy.corrcoef(a, b)[0, 1]], [2, 3, 0], atol=0.08)
    numpy.testing.assert_allclose([c.min(), c.max(), c.mean(), d.mean()], [-1, 5, 2, 0.25], atol=0.05)
    numpy.testing.assert_allclose(numpy.bincount(e[0]) / 4000, [0.1, 0, 0.6, 0.3], atol=0.03)
    assert not numpy.array_equal(model(x)[0], a)
    assert numpy.array_equal(fusee.load(f"{file}.fusee", seed=7)(x)[0], a)
    assert not numpy.array_equal(fusee.load(file, seed=8)(x)[0], a)
    assert not numpy.array_equal(fusee.load(file)(x)[0], fusee.load(file)(x)[0])


def test_a_random_op_in_a_loop_draws_on_each_trip(path):
    file = save(
        path,
        """g (int64 trips) => (float[?, 2] y) {
        y = Loop <body = body (int64 i, bool go) => (bool on, float[2] row) {
            on = Identity(go)  row = RandomUniform <shape = [2], seed = 1.0> () }> (trips, "") }""",
    )
    (y,) = fusee.load(file)(20)
    assert len(numpy.unique(y)) == 40
    assert numpy.array_equal(fusee.load(file)(20)[0], y)
