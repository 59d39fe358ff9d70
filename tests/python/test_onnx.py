"""The ONNX importer, against ONNX Runtime."""

import numpy
import pytest
import torch
from torch import nn

import fusee
from onnx_models import check, compiles, normal, save


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def export(model, inputs, path, axes, opset=17):
    names = [f"x{i}" for i in range(len(inputs))]
    keywords = {"input_names": names, "dynamic_axes": dict.fromkeys(names, axes), "opset_version": opset}
    torch.onnx.export(model.eval(), inputs, path, dynamo=False, **keywords)
    return str(path)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("opset", "attention"), [(14, "eager"), (17, "sdpa")])
def test_bert_compiles_once_for_all_sizes_with_its_attention_whole(path, opset, attention):
    import transformers

    class Bert(nn.Module):
        def __init__(self):
            super().__init__()
            sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 48}
            self.model = transformers.BertModel(
                transformers.BertConfig(vocab_size=50, attn_implementation=attention, **sizes)
            )

        def forward(self, ids, mask):
            return self.model(ids, mask)[0]

    def inputs(batch, length):
        ids = numpy.random.default_rng(0).integers(0, 50, (batch, length))
        return ids, (numpy.arange(length) < numpy.arange(length, length - batch, -1)[:, None].clip(1)).astype("int64")

    file = export(Bert(), tuple(map(torch.tensor, inputs(2, 7))), path, {0: "batch", 1: "length"}, opset)
    model = fusee.load(file, effort="none")
    assert model.inputs[0] == ("x0", "int64", ("batch", "length"))
    (report,) = compiles(lambda: [check(model, file, *inputs(*sizes)) for sizes in ((1, 9), (3, 40), (2, 1), (1, 130))])
    assert [row["calls"] for row in report.kernels(filter="^attention").rows] == [2]


@pytest.mark.filterwarnings("ignore")
def test_a_u_net_runs_at_any_size(path):
    class UNet(nn.Module):
        def __init__(self):
            super().__init__()
            self.down = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.SiLU(), nn.MaxPool2d(2))
            self.up = nn.Sequential(nn.Upsample(scale_factor=2), nn.ConvTranspose2d(8, 4, 3, 2, 1, 1, groups=2))

        def forward(self, x):
            y = torch.cat([x, self.up(self.down(x))], 1)
            return nn.functional.interpolate(y, scale_factor=0.75, mode="bilinear"), y.flatten(1).topk(5)[1]

    file = export(UNet(), (torch.randn(1, 3, 16, 16),), path, {0: "n", 2: "h", 3: "w"})
    model = fusee.load(file, effort="none")
    for shape in ((1, 3, 16, 16), (2, 3, 8, 20), (3, 3, 16, 16)):
        check(model, file, normal(*shape))


def test_a_recurrent_layer_shares_kernels_between_its_steps(path):
    file = save(
        path,
        """g (float[T, B, 5] x, int32[B] n) => (float[T, 2, B, 4] y, float[2, B, 4] h, float[2, B, 4] c) {
            y, h, c = LSTM <hidden_size = 4, direction = "bidirectional"> (x, w, r, b, n) }""",
        w=normal(2, 16, 5), r=normal(2, 16, 4), b=normal(2, 32),
    )  # fmt: skip
    model = fusee.load(file, effort="none")
    (report,) = compiles(lambda: [check(model, file, normal(40, len(n), 5), numpy.int32(n)) for n in ([40, 3], [7])])
    assert len(report.kernels().rows) < 30


def test_an_axis_that_is_an_input_compiles_for_each_value_says_so_once_and_keeps_the_latest(path, caplog):
    file = save(path, "g (float[2, 3, 2, 2, 2] x, int64[1] axes) => (float[] y) { y = ReduceSum(x, axes) }")
    model = fusee.load(file)
    axes = range(-4, 5)

    def run(axes):
        return len(compiles(lambda: [check(model, file, normal(2, 3, 2, 2, 2), numpy.int64([axis])) for axis in axes]))

    assert (run(axes), run(axes[1:]), run(axes[:1])) == (9, 0, 1)
    (warning,) = [record.getMessage() for record in caplog.records if record.name == "fusee"]
    assert "for each new value of the input 'axes', which is read at import by ReduceSum" in warning


def test_sizes_of_different_names_may_be_equal_or_broadcast(path, caplog):
    file = save(path, "g (float[a, 3] x, float[b, 3] y) => (float[?, 3] z) { z = Add(x, y) }")
    model = fusee.load(file)
    pairs = ((4, 4), (9, 9), (1, 5), (6, 1), (1, 7), (0, 0))
    assert len(compiles(lambda: [check(model, file, normal(a, 3), normal(b, 3)) for a, b in pairs])) == 3
    assert (
        "compiled again, for the shape of the input 'x': the model was compiled for b <= a, because of Add"
        in caplog.text
    )
    with pytest.raises(RuntimeError, match=r"Add 'z'.*do not broadcast"):
        model(normal(2, 3), normal(5, 3))


def test_functions_branches_and_loops(path):
    file = save(
        path,
        """g (float[n] x, int64 trips) => (float[n] y, float[?, n] all) {
            y, all = Loop <body = body (int64 i, bool go, float[n] a) => (bool on, float[n] b, float[n] c) {
                on = Identity(go)
                zero = Constant <value_int = 0> ()
                first = Equal(i, zero)
                b = If <then_branch = t () => (float[n] p) { p = local.Scaled <by = 3.0> (a) },
                        else_branch = e () => (float[n] q) { q = Add(a, x) }> (first)
                c = Neg(b)
            }> (trips, "", x) }
        <domain: "local", opset_import: ["" : 18]>
        Scaled <by> (v) => (w) { k = Constant <value_float: float = @by> ()
                                 w = Mul(v, k) }""",
    )
    model = fusee.load(file)
    for length, trips in ((3, 4), (8, 4), (3, 1)):
        check(model, file, normal(length), numpy.array(trips))


X = "float[B, S, 16] x"
FUSED = {
    "gelus": (
        f"{X}",
        "a = com.microsoft.BiasGelu(x, v)  b = com.microsoft.FastGelu(a, v)  y = com.microsoft.QuickGelu(b)",
    ),
    "skip_norm": (f"{X}", 'a, "", "", s = com.microsoft.SkipLayerNormalization(x, x, v, v, v)  y = Add(a, s)'),
    "skip_rms_norm": (f"{X}", "y = com.microsoft.SkipSimplifiedLayerNormalization <epsilon = 0.1> (x, x, v)"),
    "attention": (f"{X}, int32[B, S] m", "y = com.microsoft.Attention <num_heads = 2> (x, qkv, bias, m)"),
    "causal": (f"{X}", "y = com.microsoft.Attention <num_heads = 4, unidirectional = 1> (x, qkv, bias)"),
    "embedding": (
        f"{X}, int32[B, S] m",
        "e, n = com.microsoft.EmbedLayerNormalization(m, m, w, w, w, v, v, m)\n"
        "y = com.microsoft.Attention <num_heads = 2> (e, qkv, bias, n)",
    ),
    "heads": (f"{X}, int32[B, S] m", "y = com.microsoft.MultiHeadAttention <num_heads = 2> (x, x, x, bias, m)"),
    "rotary": (
        f"{X}, int32[B, S] m",
        "p = Cast <to = 7> (m)  y = com.microsoft.RotaryEmbedding <interleaved = 1> (x, p, angles, angles)",
    ),
    "matmul": (f"{X}", "y = com.microsoft.FusedMatMul <transB = 1, alpha = 0.5> (x, w)"),
    "quantised": (f"{X}", "y = com.microsoft.DynamicQuantizeMatMul(x, bytes, v)"),
}


@pytest.mark.parametrize("name", FUSED)
def test_onnx_runtimes_fused_ops(path, name):
    ports, nodes = FUSED[name]
    weights = {"v": normal(16), "w": normal(16, 16), "qkv": normal(16, 48) / 4, "bias": normal(48)}
    weights |= {"angles": normal(8, 4), "bytes": (normal(16, 16) * 12).astype("int8")}
    file = save(path, f"g ({ports}) => (float[B, S, 16] y) {{ {nodes} }}", **weights)
    model = fusee.load(file, effort="none")
    inputs = normal(2, 5, 16), numpy.int32([[1, 1, 1, 0, 0], [1, 1, 1, 1, 1]])
    check(model, file, *inputs[: len(model.inputs)], tolerance=1e-4)


SPELLED_OUT_LOG_SOFTMAX = """g (float[2, 2] x) => (float[2, 2] y) {{
    m = ReduceMax(x, {axis})  s = Sub(x, m)  e = Exp(s)  t = ReduceSum(e, one)  l = Log(t)  y = Sub(s, l) }}"""


def test_a_spelled_out_log_softmax_keeps_small_results_and_a_lookalike_its_own(path):
    axes = {"zero": numpy.int64([0]), "one": numpy.int64([1])}
    x = numpy.float32([[3, -27], [-40, -60]])
    (y,) = fusee.load(save(path, SPELLED_OUT_LOG_SOFTMAX.format(axis="one"), **axes))(x)
    numpy.testing.assert_allclose(y[:, 0], -numpy.exp([-30, -20]), rtol=1e-5)
    file = save(path.with_name("other.onnx"), SPELLED_OUT_LOG_SOFTMAX.format(axis="zero"), **axes)
    check(fusee.load(file), file, x)


def test_attention_stays_whole_past_a_guard_that_drops_rows(path):
    file = save(
        path,
        """g (float[2, 5, 8] q, float[2, 8, 6] k, float[2, 6, 8] v, bool[5, 1] drop) => (float[2, 5, 8] y) {
            s = MatMul(q, k)  p = Softmax(s)  kept = Where(drop, zero, p)  y = MatMul(kept, v) }""",
        zero=numpy.float32(0),
    )
    inputs = normal(2, 5, 8), normal(2, 8, 6), normal(2, 6, 8), normal(5, 1) > 0
    (report,) = compiles(lambda: check(fusee.load(file, effort="none"), file, *inputs))
    assert len(report.kernels(filter="^attention").rows) == 1


def test_a_long_integer_product_is_exact(path):
    weights = numpy.full((700, 3), -127, "int8")
    model = fusee.load(save(path, "g (uint8[1, 700] x) => (int32[1, 3] y) { y = MatMulInteger(x, w) }", w=weights))
    x = numpy.full((1, 700), 255, "uint8")
    x[0, 0] = 2
    assert (model(x)[0] == x.astype("int32") @ weights.astype("int32")).all()


@pytest.mark.parametrize(
    ("node", "shape", "weights"),
    [
        ("MatMulInteger", (2, 9, 67), (67, 35)),
        ("MatMulInteger", (2, 9, 1), (2, 1, 1)),
        ("ConvInteger <pads = [1, 2, 1, 0]>", (2, 3, 9, 8), (20, 3, 3, 3)),
        ("ConvInteger <group = 2, strides = [2, 1]>", (1, 38, 9, 8), (6, 19, 3, 2)),
        ("ConvInteger <group = 5, pads = [1, 1, 1, 1]>", (1, 5, 9, 8), (5, 1, 3, 3)),
    ],
)
def test_integer_products_are_exact_over_the_whole_range(path, node, shape, weights):
    x, w = (numpy.random.default_rng(size).integers(0, 256, size, "uint8") for size in (shape, weights))
    text = f"g (uint8{list(shape)} x) => (int32{['?'] * len(shape)} y) {{ y = {node} (x, w, a, b) }}".replace("'", "")
    file = save(path, text, w=w, a=numpy.uint8(250), b=numpy.uint8(3))
    check(fusee.load(file, effort="none"), file, x, tolerance=0)


@pytest.mark.parametrize("left", ["uint8", "int8"])
@pytest.mark.parametrize("right", ["uint8", "int8"])
@pytest.mark.parametrize(("x_zero", "w_zero"), [(None, None), ((), ()), ((9,), (35,)), (None, (35,)), ((9,), None)])
def test_a_product_of_bytes_is_exact_for_any_zero_points(path, left, right, x_zero, w_zero):
    def codes(shape, dtype):
        return numpy.random.default_rng(shape).integers(0, 256, shape, "uint8").view(dtype)

    x, w = codes((2, 9, 68), left), codes((68, 35), right)
    given = {"a": (x_zero, left), "b": (w_zero, right)}
    zeros = {name: codes(*spec) for name, spec in given.items() if spec[0] is not None}
    names = ", ".join(name if name in zeros else '""' for name in given)
    text = f"g ({left}[n, 9, 68] x) => (int32[n, 9, 35] y) {{ y = MatMulInteger(x, w, {names}) }}"
    actual = fusee.load(save(path, text, w=w, **zeros), effort="none")(x)[0]
    expected = (x.astype("int32") - numpy.reshape(zeros.get("a", 0), (-1, 1))) @ (w.astype("int32") - zeros.get("b", 0))
    numpy.testing.assert_array_equal(actual, expected)


def test_a_scale_is_not_folded_into_integer_filters(path):
    x, w = (numpy.random.default_rng(size).integers(0, 256, size, "uint8") for size in ((1, 4, 5), (3, 4, 2)))
    text = "g (uint8[1, 4, 5] x) => (int32[1, 3, 4] y) { c = ConvInteger(x, w, z, z)  y = Mul(c, s) }"
    file = save(path, text, w=w, z=numpy.uint8(128), s=numpy.int32([[3], [-700], [1]]))
    check(fusee.load(file, effort="none"), file, x, tolerance=0)


def test_an_integer_product_refuses_wider_values(path):
    file = save(path, "g (int32[1, 1, 4] x) => (int32[1, 1, 4] y) { y = ConvInteger(x, w) }", w=numpy.int8([[[2]]]))
    with pytest.raises(RuntimeError, match="8-bit integers, not i32"):
        fusee.load(file)


@pytest.mark.parametrize(
    ("node", "size", "cause"),
    [
        ('Resize <mode = "linear", antialias = 1> (x, "", "", k)', [-3], "a size is negative"),
        ('Resize <mode = "cubic"> (x, "", "", k)', [2**25 + 1], "taps along an axis"),
        ("HannWindow(k)", 2**25, "windows of up to"),
    ],
)
def test_a_size_that_no_table_serves_is_refused(path, node, size, cause):
    with pytest.raises(RuntimeError, match=cause):
        fusee.load(save(path, f"g (float[4] x) => (float[?] y) {{ y = {node} }}", k=numpy.int64(size)))


NEAREST = 'Resize <coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">'
CORNERS = {
    "resize_to_a_size": (18, f'y = {NEAREST} (x, "", "", k)', numpy.int64([18])),
    "resize_by_0.7": (18, f'y = {NEAREST} (x, "", k)', numpy.float32([0.7])),
    "resize_by_0.6": (18, f'y = {NEAREST} (x, "", k)', numpy.float32([0.6])),
    "resize_in_opset_10": (10, "y = Resize(x, k)", numpy.float32([0.75])),
    "integer_mean": (
        18,
        "a = Cast <to = 6> (x)  b = Add(a, k)  c = ReduceMean(b)  y = Cast <to = 1> (c)",
        numpy.int32([2**30]),
    ),
    "slice_to_the_largest_integer": (
        18,
        "n = Shape(x)  end = Min(n, k)  start = Sub(k, k)  y = Slice(x, start, end)",
        numpy.int64([2**63 - 1]),
    ),
    "size_that_wraps": (
        18,
        "n = Shape(x)  a = Cast <to = 6> (n)  b = Mul(a, k)  c = Cast <to = 7> (b)  y = Cast <to = 1> (c)",
        numpy.int32([1000000007]),
    ),
}


@pytest.mark.parametrize("name", CORNERS)
def test_corners_of_arithmetic(path, name):
    opset, nodes, k = CORNERS[name]
    file = save(path, f"g (float[length] x) => (float[?] y) {{ {nodes} }}", opset, k=k)
    model = fusee.load(file, effort="none")
    for length in (14, 10):
        check(model, file, numpy.arange(length, dtype="float32"))
