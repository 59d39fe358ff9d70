"""The files that ONNX Runtime's quantisers and optimiser write, against ONNX Runtime itself."""

import logging

import numpy
import pytest
from onnxruntime import quantization

import fusee
from onnx_models import check, dumped_run_graph, normal, reference, save

i32, f32 = numpy.int32, numpy.float32


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


NETWORK = """g (float[n, 3, h, w] x) => (float[n, 10] y) {
    a = Conv <pads = [1, 1, 1, 1], strides = [2, 2]> (x, stem, bias)  b = Relu(a)
    c = Conv <pads = [1, 1, 1, 1], group = 20> (b, each, bias)  d = Conv <pads = [2, 1, 0, 1], group = 2> (c, halves)
    e = Conv(d, mix, bias)  f = Add(e, b)  g = MaxPool <kernel_shape = [2, 2]> (f)  s = Sigmoid(g)  t = LeakyRelu(g)
    u = Mul(s, t)  v = Concat <axis = 1> (u, g)  p = AveragePool <kernel_shape = [2, 2]> (v)  q = GlobalAveragePool(p)
    r = Flatten(q)  y = Gemm <transB = 1> (r, dense, last) }"""
WEIGHTS = {
    "stem": normal(20, 3, 3, 3) / 4,
    "bias": normal(20),
    "each": normal(20, 1, 3, 3) / 3,
    "halves": normal(20, 10, 3, 3) / 9,
    "mix": normal(20, 20, 1, 1) / 4,
    "dense": normal(10, 40),
    "last": normal(10),
}


class Samples:
    def __init__(self, *arrays):
        self.feeds = iter({"x": x} for x in arrays)

    def get_next(self):
        return next(self.feeds, None)


def quantized(file, form, activations, per_channel, *samples):
    logging.disable(logging.WARNING)
    try:
        quantization.quantize_static(
            file,
            file,
            Samples(*samples),
            quantization.QuantFormat[form],
            per_channel=per_channel,
            reduce_range=True,
            activation_type=quantization.QuantType[activations],
        )
    finally:
        logging.disable(logging.NOTSET)
    return file


def expect_close_codes(model, file, x, steps=3):
    """A tie may round either way, and the layers after it pass the difference on."""
    (actual,), (expected,) = model(x), reference(file, x)
    assert actual.shape == expected.shape
    assert numpy.abs(actual - expected).max() <= steps * numpy.ptp(expected) / 127


@pytest.mark.parametrize(
    ("form", "activations", "per_channel"),
    [("QDQ", "QInt8", True), ("QDQ", "QUInt8", False), ("QOperator", "QUInt8", True), ("QOperator", "QInt8", False)],
)
def test_a_statically_quantised_network_multiplies_bytes(path, form, activations, per_channel):
    images = [normal(2, 3, 17, 20), normal(1, 3, 30, 9)]
    file = quantized(save(path, NETWORK, **WEIGHTS), form, activations, per_channel, *images)
    model = fusee.load(file, effort="none")
    for x in images:
        expect_close_codes(model, file, x)
    products = [
        line for line in dumped_run_graph(file, images[0]).splitlines() if "= conv" in line or "= matmul" in line
    ]
    # The depthwise convolution holds its whole numbers in floats.
    assert [line.split()[1][:3] for line in products] == ["i32", "f32", "i32", "i32", "i32"]


@pytest.mark.parametrize("isa", ["baseline", "avx2", None])
@pytest.mark.parametrize(
    ("channels", "attributes"),
    [
        (3, "pads = [1, 2, 0, 1], strides = [2, 1]"),
        (40, "pads = [1, 1, 1, 1], dilations = [1, 2]"),
        (12, "pads = [2, 0, 2, 1], group = 2"),
        (36, "pads = [1, 1, 1, 1], group = 36"),
    ],
)
@pytest.mark.parametrize("frozen", [True, False])
def test_an_integer_convolution_is_exact(path, isa, channels, attributes, frozen):
    random = numpy.random.default_rng(channels)
    groups = int(attributes.partition("group = ")[2] or 1)
    w = random.integers(0, 256, (36, channels // groups, 3, 3), "uint8")
    port = "" if frozen else f", uint8{list(w.shape)} w"
    file = save(
        path,
        f"""g (uint8[n, {channels}, h, 11] x, uint8 zero{port}) => (int32[n, 36, ?, ?] y) {{
        y = ConvInteger <{attributes}> (x, w, zero, middle) }}""",
        middle=numpy.uint8(119),
        **({"w": w} if frozen else {}),
    )
    try:
        model = fusee.load(file, effort="none", isa=isa)
    except RuntimeError:
        pytest.skip(f"this CPU lacks {isa}")
    for n, h, zero in ((1, 9, 200), (3, 4, 0)):
        x = random.integers(0, 256, (n, channels, h, 11), "uint8")
        check(model, file, x, numpy.array(zero, "uint8"), *([] if frozen else [w]), tolerance=0)


def test_a_product_of_two_quantised_activations(path):
    file = save(
        path,
        """g (float[2, n, 6] x) => (float[2, n, 6] y) {
        t = Transpose <perm = [0, 2, 1]> (x)  s = MatMul(x, t)  p = Softmax(s)  y = MatMul(p, x) }""",
    )
    for form in ("QDQ", "QOperator"):
        other = path.with_name(f"{form}.onnx")
        other.write_bytes(path.read_bytes())
        file = quantized(str(other), form, "QUInt8", False, normal(2, 9, 6))
        for n in (9, 14):
            expect_close_codes(fusee.load(file, effort="none"), file, normal(2, n, 6))


@pytest.mark.parametrize("per_channel", [False, True])
def test_a_dynamically_quantised_lstm(path, per_channel):
    file = save(
        path,
        """g (float[T, 2, 6] x) => (float[T, 2, 2, 10] y) {
        y = LSTM <hidden_size = 10, direction = "bidirectional"> (x, w, r, b) }""",
        w=normal(2, 40, 6) / 2,
        r=normal(2, 40, 10) / 4,
        b=normal(2, 80),
    )
    quantization.quantize_dynamic(file, file, per_channel=per_channel, reduce_range=True)
    assert b"DynamicQuantizeLSTM" in path.read_bytes()
    for length in (12, 3):
        check(fusee.load(file, effort="none"), file, normal(length, 2, 6), tolerance=5e-3)


MASKS = {
    "ends": i32([4, 2]),
    "ends and starts": i32([5, 4, 1, 2]),
    "keys": i32([[1, 1, 0, 1, 0], [0, 1, 1, 1, 1]]),
    "one column": i32([[1], [0]]),
    "scores": i32(normal(2, 5, 5) > -1),
}


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("attributes", ["", ", unidirectional = 1"])
def test_each_mask_of_attention(path, mask, attributes):
    mask = MASKS[mask]
    file = save(
        path,
        f"""g (float[2, 5, 8] x, int32{list(mask.shape)} mask) => (float[2, 5, 8] y) {{
        y = com.microsoft.Attention <num_heads = 2{attributes}> (x, w, b, mask) }}""",
        w=normal(8, 24) / 3,
        b=normal(24),
    )
    check(fusee.load(file, effort="none"), file, normal(2, 5, 8), mask, tolerance=2e-3)


def codes(*shape):
    return (normal(*shape) * 20 + 100).clip(0, 127).astype("uint8")


FUSED = {
    "QAttention": (
        "(uint8[2, 5, 8] x) => (float[2, 5, 8] y) { y = com.microsoft.QAttention <num_heads = 2> "
        "(x, w, b, s, s, ends, z, z) }",
        [codes(2, 5, 8)],
        {"w": codes(8, 24), "b": normal(24), "s": f32(0.02), "z": numpy.uint8(98), "ends": i32([5, 3])},
    ),
    "QEmbed": (
        "(int32[2, 3] x) => (float[2, 3, 8] y, int32[2] n) { "
        "y, n = com.microsoft.QEmbedLayerNormalization <epsilon = 0.001> "
        "(x, x, w, p, p, g, g, x, s, s, s, s, s, z, z, z, z, z) }",
        [i32([[1, 1, 0], [1, 0, 0]])],
        {"w": codes(4, 8), "p": codes(3, 8), "g": codes(8), "s": f32(0.05), "z": numpy.uint8(90)},
    ),
    "QLinearWhere": (
        "(bool[3, 1] c, uint8[3, 4] x) => (uint8[3, 4] y) { "
        "y = com.microsoft.QLinearWhere(c, x, s, z, w, t, z, t, z) }",
        [normal(3, 1) > 0, codes(3, 4)],
        {"w": codes(4), "s": f32(0.07), "t": f32(0.03), "z": numpy.uint8(90)},
    ),
    "FusedMatMul": (
        "(float[3, 2, 4] x) => (float[2, 4, 5] y) { y = com.microsoft.FusedMatMul <transBatchA = 1, transA = 1> "
        "(x, w) }",
        [normal(3, 2, 4)],
        {"w": normal(2, 3, 5)},
    ),
    "packed heads": (
        "(float[2, 5, 8] q, float[2, 3, 8] k) => (float[2, 5, 8] y) { "
        'y = com.microsoft.MultiHeadAttention <num_heads = 2> (q, k, k, "", ends) }',
        [normal(2, 5, 8), normal(2, 3, 8)],
        {"ends": i32([3, 1])},
    ),
    "DeformConv": (
        "(float[2, 4, 6, 5] x, float[2, 24, 3, 4] o, float[2, 12, 3, 4] m) => (float[2, 6, 3, 4] y) { "
        "y = DeformConv <group = 2, offset_group = 2, pads = [1, 0, 0, 0], strides = [2, 1]> (x, w, o, b, m) }",
        [normal(2, 4, 6, 5), normal(2, 24, 3, 4) * 2, normal(2, 12, 3, 4)],
        {"w": normal(6, 2, 3, 2), "b": normal(6)},
    ),
}


@pytest.mark.parametrize("name", FUSED)
def test_other_ops(path, name):
    text, inputs, weights = FUSED[name]
    file = save(path, f"g {text}", opset=19, **weights)
    check(fusee.load(file, effort="none"), file, *inputs, tolerance=1e-4)


def test_batch_norm_with_statistics_for_each_position(path):
    weights = {name: abs(normal(3, 4)) + i for i, name in enumerate("sbmv")}
    file = save(
        path,
        "g (float[n, 3, 4] x) => (float[n, 3, 4] y) { y = BatchNormalization <spatial = 0> (x, s, b, m, v) }",
        opset=7,
        **weights,
    )
    check(fusee.load(file), file, normal(2, 3, 4))
