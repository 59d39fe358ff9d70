"""Attention in ONNX files: the pattern of separate ops against their formulas, and the single ops' masks."""

import numpy
import pytest

import fusee
from onnx_models import check, compiles, normal, save

GUARDS = {
    "none": "w = Identity(p)",
    "nan": "bad = IsNaN(p)  w = Where(bad, zero, p)",
    "rows": "w = Where(drop, zero, p)",
    "both": "bad = IsNaN(p)  kept = Where(bad, zero, p)  w = Where(drop, zero, kept)",
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def attention_kernels(report):
    return sum(row["calls"] for row in report.kernels(filter="^attention").rows)


def separate_ops(guard, q, k, v, mask, drop):
    with numpy.errstate(invalid="ignore"):
        scores = q @ k / 2 + mask
        powers = numpy.exp(scores - scores.max(-1, keepdims=True, initial=-numpy.inf))
        weights = powers / powers.sum(-1, keepdims=True)
        if guard in ("nan", "both"):
            weights = numpy.where(numpy.isnan(weights), 0, weights)
        if guard in ("rows", "both"):
            weights = numpy.where(drop, 0, weights)
        return (weights[..., None] * v[:, None]).sum(-2)


@pytest.mark.parametrize("guard", GUARDS)
def test_the_pattern_is_one_kernel_with_the_nans_of_its_ops(path, guard):
    text = f"""g (float[2, 6, 8] q, float[2, 8, K] k, float[2, K, 5] v, float[6, K] mask, bool[6, 1] drop) => (y) {{
        s = MatMul(q, k)  h = Div(s, two)  m = Add(h, mask)  p = Softmax(m)  {GUARDS[guard]}  y = MatMul(w, v) }}"""
    model = fusee.load(save(path, text, zero=numpy.float32(0), two=numpy.float32(2)), effort="none")

    def run(keys):
        q, k, v, mask = normal(2, 6, 8), normal(2, 8, keys), normal(2, keys, 5), normal(6, keys)
        q[:, 0, 3] = numpy.nan
        mask[1], mask[2, -1:], mask[3, :-1] = -numpy.inf, numpy.inf, -numpy.inf
        v[1, :1, 2], v[1, -1:, 4] = numpy.nan, numpy.inf
        inputs = q, k, v, mask, numpy.arange(6)[:, None] % 4 == 0
        numpy.testing.assert_allclose(model(*inputs)[0], separate_ops(guard, *inputs), atol=1e-5, strict=True)

    (report,) = compiles(lambda: [run(keys) for keys in (7, 600, 0)])
    assert attention_kernels(report) == 1


def test_scores_that_the_file_casts_are_rounded(path):
    text = """g (float[1, 1, 1] q, float[1, 1, 2] k, float[1, 2, 1] v) => (y) {
        s = MatMul(q, k)  h = Cast <to = 10> (s)  r = Cast <to = 1> (h)  p = Softmax(r)  y = MatMul(p, v) }"""
    model = fusee.load(save(path, text), effort="none")
    assert model([[[1]]], [[[4096, 4097]]], [[[0], [1]]])[0].item() == 0.5
    assert numpy.isnan(model([[[1]]], [[[70000, 0]]], [[[0], [1]]])[0].item())


def test_a_factor_that_prevents_overflow_stays_where_it_is(path):
    text = """g (float[1, 1, 1] q, float[1, 1, 2] k, float[1, 2, 1] v) => (y) {
        a = Mul(q, tiny)  s = MatMul(a, k)  p = Softmax(s)  y = MatMul(p, v) }"""
    model = fusee.load(save(path, text, tiny=numpy.float32(1e-30)), effort="none")
    assert model([[[1e30]]], [[[1e20, 0]]], [[[3], [1]]])[0].item() == 3


@pytest.mark.parametrize("guard", ["none", "nan"])
def test_a_half_pattern_with_a_wide_softmax_is_one_kernel(path, guard):
    text = f"""g (float16[2, 6, 8] q, float16[2, 8, 7] k, float16[2, 7, 5] v, float16[6, 7] mask) => (y) {{
        s = MatMul(q, k)  h = Div(s, two)  m = Add(h, mask)  wide = Cast <to = 1> (m)  e = Softmax(wide)
        p = Cast <to = 10> (e)  {GUARDS[guard]}  y = MatMul(w, v) }}"""
    file = save(path, text, zero=numpy.float16(0), two=numpy.float16(2))
    inputs = [normal(*shape).astype("float16") for shape in ((2, 6, 8), (2, 8, 7), (2, 7, 5), (6, 7))]
    (report,) = compiles(lambda: check(fusee.load(file, effort="none"), file, *inputs, tolerance=4e-3))
    assert attention_kernels(report) == 1


@pytest.mark.parametrize("dtype", ["float", "bool"])
def test_a_mask_of_one_column_broadcasts_in_opset_23_and_is_padded_after(path, dtype):
    text = f"""g (float[1, 2, 4, 8] q, float[1, 2, 4, 8] v, {dtype}[4, n] mask) => (y, unmasked) {{
        y = Attention(q, q, v, mask)  unmasked = Attention(q, q, v) }}"""
    q, v = normal(2, 1, 2, 4, 8)
    model = fusee.load(save(path, text, 23), effort="none")
    numpy.testing.assert_allclose(*model(q, v, [[True]] * 4), atol=1e-6)
    with pytest.raises(RuntimeError, match="must have the size 1"):
        model(q, v, [[True, True]] * 4)
    y, _ = fusee.load(save(path.with_name("24.onnx"), text, 24), effort="none")(q, v, [[True]] * 4)
    numpy.testing.assert_allclose(y, v[:, :, [0] * 4], atol=1e-6)


def test_the_values_of_attention_keep_a_dtype_of_their_own(path):
    text = (
        "g (float16[1, 1, 2, 4] q, float[1, 1, 2, 4] v) => (y, keys, values) { y, keys, values = Attention(q, q, v) }"
    )
    v = normal(1, 1, 2, 4)
    y, keys, values = fusee.load(save(path, text, 23), effort="none")(v.astype("float16"), v)
    assert (y.dtype, keys.dtype) == ("float16", "float16")
    numpy.testing.assert_array_equal(values, v, strict=True)


@pytest.mark.parametrize("unidirectional", [1, -1])
def test_a_causal_mask_starts_at_the_first_new_key(path, unidirectional):
    file = save(
        path,
        f"""g (float[2, S, 8] q, float[2, L, 8] k, float[2, 2, P, 4] past, float[1, 1, S, T] bias) => (y, pk, pv) {{
            y, pk, pv = com.microsoft.MultiHeadAttention <num_heads = 2, unidirectional = {unidirectional}>
                (q, k, k, "", "", bias, past, past) }}""",
    )
    model = fusee.load(file, effort="none")
    for queries, keys, past in ((4, 7, 0), (5, 2, 0), (3, 3, 2), (3, 5, 2), (1, 4, 2)):
        bias = normal(1, 1, queries, past + keys)
        check(model, file, normal(2, queries, 8), normal(2, keys, 8), normal(2, 2, past, 4), bias)


def test_a_bias_that_hides_every_key_gives_nan_as_in_onnx_runtime(path):
    file = save(
        path,
        """g (float[1, 2, 4] x, float[1, 1, 2, 2] bias) => (y) {
            y = com.microsoft.MultiHeadAttention <num_heads = 1> (x, x, x, "", "", bias) }""",
    )
    check(fusee.load(file, effort="none"), file, normal(1, 2, 4), numpy.float32([[[[-numpy.inf] * 2, [0, 1]]]]))
