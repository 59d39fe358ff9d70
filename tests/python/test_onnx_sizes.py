"""ONNX files whose sizes come from data or from float arithmetic. Each compiles once, and can be shipped."""

import numpy
import pytest

import fusee
from onnx_models import check, compiles_for, dumped_run_graph, expect_one_compile, normal, save

i64, f32 = numpy.int64, numpy.float32


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def digits(*shape):
    return numpy.abs(normal(*shape) * 2).astype(i64)


X = normal(4, 6)
CASES = {
    "nonzero": (
        "(float[n, m] x) => (int64[2, ?] y) { r = Relu(x)  y = NonZero(r) }",
        [(X,), (-abs(X),), (normal(9, 70),), (normal(0, 3),)],
    ),
    "compress": (
        "(float[4, 6] x, bool[6] keep) => (float[4, ?] y) { y = Compress <axis = 1> (x, keep) }",
        [(X, row > 0) for row in (*X, X[0] * 0)],
    ),
    "unique": (
        "(int64[n] x) => (int64[?] y, int64[?] a, int64[?] b, int64[?] c) { y, a, b, c = Unique <sorted = 0> (x) }",
        [(digits(n),) for n in (9, 1, 200)],
    ),
    "unique_rows": (
        "(int64[n, 3] x) => (int64[?, 3] y, int64[?] a, int64[?] b, int64[?] c) { y, a, b, c = Unique <axis = 0> (x) }",
        [(digits(n, 3),) for n in (9, 90)],
    ),
    "top_k": (
        "(int64[3, n] x, int64[1] k) => (int64[3, ?] y, int64[3, ?] i) { y, i = TopK(x, k) }",
        [(digits(3, n), i64([k])) for n, k in ((9, 2), (500, 3), (500, 240), (7, 7), (5, 0))],
    ),
    "range": (
        "(int64 a, int64 b, int64 c) => (int64[?] y) { y = Range(a, b, c) }",
        [tuple(map(numpy.array, x)) for x in ((0, 5, 1), (7, -3, -4), (3, 1, 2), (-4, 9, 3))],
    ),
    "float_range": (
        "(float a, float b, float c) => (float[?] y) { y = Range(a, b, c) }",
        [tuple(numpy.array(v, f32) for v in x) for x in ((0, 2.1, 0.5), (1, -1, -0.25), (3, 1, 2))],
    ),
    "slice": (
        "(float[4, 6] x, int64[2] a, int64[2] b) => (float[?, ?] y) { y = Slice(x, a, b, both, steps) }",
        [
            (X, i64(a), i64(b))
            for a, b in (((0, 5), (3, 0)), ((-3, -1), (2**63 - 1, -(2**63))), ((3, 2), (1, 4)), ((-9, 9), (9, -9)))
        ],
    ),
    "expand": (
        "(float[4, 1] x, int64[3] s) => (float[?, ?, ?] y) { y = Expand(x, s) }",
        [(X[:, :1].copy(), i64(s)) for s in ((2, 4, 3), (1, 1, 5), (0, 4, 1))],
    ),
    "pad": (
        "(float[4, 6] x, int64[4] p) => (float[?, ?] y) { y = Pad(x, p) }",
        [(X, i64(p)) for p in ((1, 0, 2, 3), (-1, 2, 0, -4), (0, 0, 0, 0))],
    ),
    "reshape": (
        "(float[4, 6] x, int64[3] s) => (float[?, ?, ?] y) { r = Reshape(x, s)  y = Softmax(r) }",
        [(X, i64(s)) for s in ((2, 3, 4), (0, -1, 2), (-1, 1, 0 + 8), (0, 0, 1))],
    ),
    "split": (
        "(float[4, 6] x, int64[2] s) => (float[?, 6] y, float[?, 6] z) { y, z = Split(x, s) }",
        [(X, i64(s)) for s in ((1, 3), (4, 0))],
    ),
    "broadcast": (
        "(float[4, 6] x, bool[4] a, bool[4] b) => (float[?, 6] y) { p = Compress <axis = 0> (x, a) "
        "q = Compress <axis = 0> (x, b)  s = Sub(p, q)  y = Mul(s, q) }",
        [
            (X, numpy.bool_(a), numpy.bool_(b))
            for a, b in (
                ((1, 1, 0, 0), (0, 1, 0, 1)),
                ((0, 0, 1, 0), (1, 1, 1, 0)),
                ((1, 1, 1, 1), (1, 0, 0, 0)),
                ((1, 0, 0, 0), (0, 0, 0, 0)),
            )
        ],
    ),
    "scaled_size": (
        "(float[n] x, float[1] part) => (float[?] y) { s = Shape(x)  f = Cast <to = 1> (s)  m = Mul(f, part) "
        "e = Cast <to = 7> (m)  y = Slice(x, zero, e) }",
        [(normal(n), f32([part])) for n, part in ((10, 0.7), (33, 0.1), (5, 3))],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_sizes_from_data(path, name):
    text, calls = CASES[name]
    weights = {"both": i64([0, 1]), "steps": i64([1, -2]), "zero": i64([0])}
    expect_one_compile(save(path, f"g {text}", **weights), *calls)


@pytest.mark.parametrize(("batches", "classes", "centred"), [("1", "1", 0), ("B", "C", 1)])
def test_non_max_suppression(path, batches, classes, centred):
    file = save(
        path,
        f"""g (float[{batches}, N, 4] boxes, float[{batches}, {classes}, N] scores, int64[1] most, float[1] overlap,
               float[1] least) => (int64[?, 3] y) {{
            y = NonMaxSuppression <center_point_box = {centred}> (boxes, scores, most, overlap, least) }}""",
    )
    random = numpy.random.default_rng(0)
    lines = (2, 3) if centred else (1, 1)

    def call(count, most, overlap, least):
        boxes = random.random((lines[0], count, 4), f32) * (f32([4, 4, 1, 1]) if centred else 1)
        return boxes, random.random((*lines, count), f32), i64([most]), f32([overlap]), f32([least])

    expect_one_compile(
        file,
        call(30, 5, 0.3, 0.2),
        call(900, 2**62, 0.7, 0),
        call(900, 130, 0.6, 0.1),
        call(20, 9, 0.5, 2),
        call(1, 0, 0.5, 0),
    )


@pytest.mark.parametrize(
    ("size", "cause"),
    [(-2, "ConstantOfShape.*a size from data is -2"), (2**31, "from 0 to 2147483647"), (2**31 - 1, "memory|overflow")],
)
def test_a_size_from_data_that_cannot_be_is_an_error(path, size, cause):
    file = save(path, "g (int64[2] s) => (float[?, ?] y) { y = ConstantOfShape(s) }")
    model = fusee.load(file)
    with pytest.raises(RuntimeError, match=cause):
        model(i64([size, size]))
    check(model, file, i64([2, 3]))


def test_sizes_from_data_that_do_not_fit_are_an_error_that_names_the_op(path):
    model = fusee.load(save(path, "g " + CASES["reshape"][0]))
    with pytest.raises(RuntimeError, match=r"Reshape.*cannot reshape"):
        model(X, i64([5, 5, 1]))
    model = fusee.load(save(path, "g " + CASES["broadcast"][0]))
    with pytest.raises(RuntimeError, match=r"Sub.*do not broadcast"):
        model(X, numpy.bool_([1, 1, 0, 0]), numpy.bool_([1, 1, 1, 0]))


def test_an_open_size_from_data_may_come_to_zero(path):
    model = fusee.load(save(path, "g (float[n, 6] x, int64[2] s) => (float[?, ?] y) { y = Reshape(x, s) }"))
    assert [model(normal(rows, 6), [1, -1])[0].shape for rows in (2, 0)] == [(1, 12), (1, 0)]


def test_a_session_carries_a_state_whose_size_comes_from_data(path):
    file = save(
        path,
        """g (float[n] x, float[k] kept) => (float total, float[?] more) {
            large = Greater(x, zero)  new = Compress(x, large)  more = Concat <axis = 0> (kept, new)
            total = ReduceSum <keepdims = 0> (more) }""",
        zero=f32(0),
    )
    session = fusee.load(file, verify=True).session(carry={"kept": "more"})
    assert [session(f32(x))[0] for x in ([1, -2, 3], [-1], [5, 5])] == [4, 4, 14]
    assert session.state["kept"].tolist() == [1, 3, 5, 5]


def test_a_size_that_is_rounded_up_in_floats_needs_no_phase(path):
    file = save(
        path,
        """g (float[n] x) => (float[?, 7] y) {
            s = Shape(x)  f = Cast <to = 1> (s)  q = Div(f, seven)  c = Ceil(q)  m = Mul(c, seven)
            w = Cast <to = 7> (m)
            lack = Sub(w, s)  pads = Concat <axis = 0> (zero, lack)  p = Pad(x, pads)  y = Reshape(p, shape) }""",
        seven=f32(7),
        zero=i64([0]),
        shape=i64([-1, 7]),
    )
    expect_one_compile(file, *[(normal(n),) for n in (20, 21, 1, 50)], limits=True)
    assert "read_sizes" not in dumped_run_graph(file, normal(20))


@pytest.mark.parametrize(
    "attributes",
    [
        'mode = "nearest"',
        'mode = "linear"',
        'mode = "cubic", exclude_outside = 1',
        'mode = "linear", coordinate_transformation_mode = "align_corners"',
    ],
)
@pytest.mark.parametrize("inputs", ['"", scales', '"", "", sizes'])
def test_a_resize_serves_all_sizes(path, attributes, inputs):
    file = save(
        path,
        f"""g (float[1, 9, h, w] x, float[1, 9, p, q] like) => (float[1, 9, ?, ?] y) {{
            sizes = Shape(like)  y = Resize <{attributes}> (x, {inputs}) }}""",
        scales=f32([1, 1, 1.7, 0.6]),
    )
    sizes = ((5, 8, 11, 3), (12, 7, 5, 16), (3, 4, 7, 9))
    expect_one_compile(file, *[(normal(1, 9, h, w), normal(1, 9, p, q)) for h, w, p, q in sizes], limits=True)


def test_roi_align_takes_as_many_samples_as_each_box_needs(path):
    file = save(
        path,
        """g (float[2, 3, 20, 24] x, float[n, 4] boxes, int64[n] images) => (float[n, 3, 2, 3] y) {
            y = RoiAlign <output_height = 2, output_width = 3> (x, boxes, images) }""",
    )
    boxes = f32([[1, 2, 19, 17], [4, 4, 5, 6], [7, 3, 7, 3], [-3, 8, 30, 12]])
    expect_one_compile(file, *[(normal(2, 3, 20, 24), boxes[:n], i64([0, 1, 1, 0][:n])) for n in (4, 2, 0)])


@pytest.mark.parametrize("length", [96, 400, 512, 131, 2 * 263, 12_000])
@pytest.mark.parametrize("inverse", [0, 1])
def test_a_long_fourier_transform(path, length, inverse):
    file = save(path, f"g (float[n, {length}, 2] x) => (float[n, ?, 2] y) {{ y = DFT <inverse = {inverse}> (x) }}")
    x = normal(3, length, 2)
    expected = (numpy.fft.ifft if inverse else numpy.fft.fft)(x.astype("d").view("D")[..., 0])
    (y,) = fusee.load(file, effort="none")(x)
    numpy.testing.assert_allclose(y.view("F")[..., 0], expected, rtol=1e-6, atol=1e-7)


def test_an_op_that_cannot_take_a_size_from_data_compiles_for_each_value_and_says_why(path, caplog):
    file = save(
        path, "g (float[6] x) => (float[] y) { r = Relu(x)  i = NonZero(r)  s = Squeeze(i)  y = Cast <to = 1> (s) }"
    )
    assert len(compiles_for(file, (f32([1, 0, 0, 2, 0, 0]),), (f32([0, 0, 3, 0, 0, 0]),))) == 2
    assert (
        "the input 'x', which is read at import by NonZero (since Squeeze cannot take a size from data)" in caplog.text
    )


@pytest.mark.parametrize("length", [20, 400])
def test_the_real_bins_of_a_spectrum_have_the_phase_that_pytorch_gives(path, length):
    file = save(
        path, f"g (float[3, {length}, 1] x) => (float[3, ?, 2] y) {{ y = DFT <axis = 1, onesided = 1> (x) }}", opset=17
    )
    imaginary = fusee.load(file)(normal(3, length, 1))[0][:, [0, -1], 1]
    assert ((imaginary > 0) & (imaginary < 1e-30)).all()
