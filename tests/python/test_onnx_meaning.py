"""The corners of what an ONNX file means: defaults, empty lists, opsets, saturation, and the fields of a tensor."""

import numpy
import onnx
import pytest
from numpy import float16, float32, inf, int8, int32, int64, nan, uint8
from onnx import TensorProto, helper

import fusee
from onnx_models import check, compiles, normal, save

EMPTY = int64([])
I32, I64 = numpy.iinfo("int32"), numpy.iinfo("int64")
EDGE = [[0, 255, 255, 0]]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def one_node(path, opset, node, x, *weights, outputs="y"):
    """The node takes the input x, and the weights a, b and so on."""
    dtype = TensorProto.DataType.Name(helper.np_dtype_to_tensor_dtype(x.dtype)).lower()
    text = f"g ({dtype}{list(x.shape)} x) => ({outputs}) {{ {outputs} = {node} }}"
    return save(path, text, opset, **dict(zip("abcde", weights, strict=False)))


AS_ONNX_RUNTIME = {
    "sign_of_nan": (18, "Sign(x)", float32([nan, -2, 0])),
    "hard_swish_near_overflow": (18, "HardSwish(x)", float32([3e38, -3e38, 1])),
    "default_bounds_of_clip": (18, "Clip(x, a)", float32([inf, -inf, nan]), float32(0)),
    "default_bounds_of_half_clip": (18, "Clip(x)", float16([inf, -inf, 1])),
    "default_bounds_of_old_clip": (7, "Clip <max = 1.0> (x)", float32([inf, -inf])),
    "long_odd_exponents": (18, "Pow(x, a)", float32([-1, -1]), int64([2**24 + 1, 2**40 + 1])),
    "long_constant_exponent": (18, "Pow(x, a)", float32([-1, 1]), int64(2**24 + 1)),
    "exponent_wider_than_its_base": (18, "Pow(x, a)", int32([0, -1]), int64([2**32, 2**32 + 1])),
    "no_axes_to_squeeze": (18, "Squeeze(x, a)", normal(1, 2, 1), EMPTY),
    "no_axes_to_squeeze_in_opset_11": (11, "Squeeze <axes: ints = []> (x)", normal(1, 2, 1)),
    "no_axes_to_resize": (18, 'Resize <axes: ints = []> (x, "", a)', normal(2, 2), float32([2, 2])),
    "backward_to_the_end": (10, "Slice(x, a, b, a, a)", normal(4), int64([-1]), int64([I64.max])),
    "valid_ignores_pads": (18, 'MaxPool <kernel_shape = [2], pads = [1, 1], auto_pad = "VALID"> (x)', normal(1, 1, 4)),
    "axis_that_is_not_resized": (
        11,
        'Resize <coordinate_transformation_mode = "tf_half_pixel_for_nn", nearest_mode = "ceil"> (x, a, b)',
        normal(3, 4), float32([]), float32([1, 2]),
    ),
    "centre_of_a_symmetric_resize": (
        19,
        'Resize <coordinate_transformation_mode = "half_pixel_symmetric", nearest_mode = "ceil"> (x, "", a)',
        normal(3), float32([0.4]),
    ),
    "nan_is_the_lowest_code": (18, "QuantizeLinear(x, a, b)", float32([nan, inf, -inf]), float32(1), int8(3)),
    "no_score_threshold": (
        18, "NonMaxSuppression(a, x, b)", float32([[[1, -inf]]]), float32([[[0, 0, 1, 1], [2, 2, 3, 3]]]), int64([9]),
    ),
    "rotary_switch": (
        18,
        "com.microsoft.RotaryEmbedding <interleaved = -1> (x, a, b, b)", normal(1, 3, 8), int64([2]), normal(9, 4),
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", AS_ONNX_RUNTIME)
def test_a_corner_is_as_in_onnx_runtime(path, name):
    file = one_node(path, *AS_ONNX_RUNTIME[name])
    check(fusee.load(file, effort="none"), file, AS_ONNX_RUNTIME[name][2])


CUBIC = 'Resize <mode = "cubic"> (x, "", "", a)'
AS_SPECIFIED = {
    "negative_one_hot_in_opset_9": (int64([[0, 0]]), 9, "OneHot(x, a, b)", int64([-1]), int64(2), int64([0, 1])),
    "negative_one_hot": (int64([[0, 1]]), 11, "OneHot(x, a, b)", int64([-1]), int64(2), int64([0, 1])),
    "cubic_bytes": (uint8([[0, 58, 197, 255, 255, 197, 58, 0]]), 18, CUBIC, uint8(EDGE), int64([1, 8])),
    "cubic_signed_bytes": (
        int8([[-128, -70, 69, 127, 127, 69, -70, -128]]), 18, CUBIC, (int32(EDGE) - 128).astype("int8"), int64([1, 8]),
    ),
    "linear_integers": (
        int32([I32.max - 4, I32.max - 3, I32.max - 1, I32.max]), 18, 'Resize <mode = "linear"> (x, "", "", a)',
        int32([I32.max - 4, I32.max]), int64([4]),
    ),
    "extrapolated_byte": (
        uint8([255, 1, 2]), 18,
        """Resize <coordinate_transformation_mode = "tf_crop_and_resize", extrapolation_value = 300.0>
            (x, a, "", b)""",
        uint8([1, 2]), float32([-1, 1]), int64([3]),
    ),
    "sampled_bytes": (
        uint8([[[[255, 0]]]]), 20, 'GridSample <mode = "cubic", padding_mode = "border"> (x, a)',
        uint8([[EDGE]]), float32([[[[0, 0], [0.9, 0]]]]),
    ),
    "sampled_integers": (
        int32([[[[I32.max - 70]]]]), 20, 'GridSample <mode = "nearest"> (x, a)',
        int32([[[[I32.max - 70]]]]), float32([[[[0, 0]]]]),
    ),
    "scaled_integer_product": (
        int32([[4]]), 18, "Gemm <alpha = 0.5, beta = 0.5> (x, a, a)", int32([[7]]), int32([[1]]),
    ),
    "mean_of_long_integers": (
        int64([I64.max - 1, -1, 1, -(2**62)]), 18, "ReduceMean <keepdims = 0> (x, a)",
        int64([[I64.max, I64.max - 1], [-4, 1], [4, -1], [I64.min, -1]]), int64([1]),
    ),
    "empty_lists_of_a_window": (
        float32([[[3, 5]]]), 18, "Conv <pads: ints = [], strides: ints = [], kernel_shape: ints = []> (x, a)",
        float32([[[1, 2, 3]]]), float32([[[1, 1]]]),
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", AS_SPECIFIED)
def test_a_corner_is_as_specified(path, name):
    expected, *case = AS_SPECIFIED[name]
    (actual,) = fusee.load(one_node(path, *case), effort="none")(case[2])
    numpy.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize(
    ("node", "x", "weights", "cause"),
    [
        ("Conv <kernel_shape = [3]> (x, a)", normal(1, 1, 4), [normal(1, 1, 2)], "kernel_shape"),
        ('MaxPool <kernel_shape = [2], strides = [4], auto_pad = "SAME_UPPER"> (x)', normal(1, 1, 8), [], "give pads"),
        ('Resize(x, "", a)', normal(2), [float32([1, 2])], "2 scales for 1 axes"),
        ("RNN <hidden_size = 1, clip = -1.0> (x, a, a)", normal(3, 2, 1), [normal(1, 1, 1)], "clip is not positive"),
        ('RNN <activations = ["ScaledTanh"]> (x, a, a)', normal(3, 2, 1), [normal(1, 1, 1)], "too few values"),
        ("ReverseSequence(x, a)", normal(3, 2), [int64([-1, 1])], "index -1"),
        ('RNN <hidden_size = 1> (x, a, a, "", b)', normal(3, 2, 1), [normal(1, 1, 1), int32([4, 1])], "index 4"),
    ],
)
def test_a_node_with_no_one_meaning_is_an_error(path, node, x, weights, cause):
    with pytest.raises((RuntimeError, IndexError), match=cause):
        fusee.load(one_node(path, 18, node, x, *weights), effort="none")(x)


@pytest.mark.parametrize(
    ("node", "length", "cause"),
    [
        ("MaxPool <kernel_shape = [2], pads = [1, 1]> (x)", 0, "a spatial axis is empty"),
        ("GlobalAveragePool(x)", 0, "a spatial axis is empty"),
        ("Conv(x, w)", 1, "the filter is larger than the padded input"),
    ],
)
def test_an_image_that_is_too_small_is_an_error(path, node, length, cause):
    save(path, f"g (float[b, 1, n] x) => (y) {{ y = {node} }}", 18, w=normal(1, 1, 2))
    model = fusee.load(path, effort="none")
    assert model(normal(0, 1, 3))[0].shape[0] == 0
    with pytest.raises(RuntimeError, match=cause):
        model(normal(2, 1, length))


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_integer_reductions_saturate(path, dtype):
    ops = ["Sum", "Prod", "L1", "L2", "SumSquare"]
    nodes = "  ".join(f"{op} = Reduce{op}(x, axis)" for op in ops)
    file = save(path, f"g ({dtype}[n, 3] x) => ({', '.join(ops)}) {{ {nodes} }}", axis=int64([1]))
    most = numpy.iinfo(dtype).max
    x = numpy.array([[most, most, 5], [-most, -most, -5], [-7, 2, 1]], dtype)
    check(fusee.load(file, effort="none"), file, x, tolerance=0)


def test_a_product_of_sizes_stays_a_size(path):
    text = """g (float[a, b] x) => (y) {
        long = Shape(x)  short = Cast <to = 6> (long)  count = ReduceProd(short)  size = Cast <to = 7> (count)
        y = Reshape(x, size) }"""
    file = save(path, text)
    model = fusee.load(file, effort="none")
    assert len(compiles(lambda: [check(model, file, normal(*shape)) for shape in ((2, 3), (5, 4))])) == 1


def test_running_statistics_keep_their_dtype(path):
    x = normal(3, 2).astype("float16")
    node = "BatchNormalization <training_mode = 1> (x, a, a, a, a)"
    file = one_node(path, 15, node, x, float32([1, 2]), outputs="y, mean, variance")
    check(fusee.load(file, effort="none"), file, x, tolerance=2e-3)


@pytest.mark.parametrize(("op", "gates", "outputs"), [("RNN", 1, "y, h"), ("GRU", 3, "y, h"), ("LSTM", 4, "y, h, c")])
def test_an_empty_sequence_ends_in_zeros(path, op, gates, outputs):
    states = "s, s" if op == "LSTM" else "s"
    text = f"""g (float[3, 2, 2] x, int32[2] n) => ({outputs}) {{
        {outputs} = {op} <hidden_size = 2, direction = "bidirectional"> (x, w, w, "", n, {states}) }}"""
    file = save(path, text, w=normal(2, 2 * gates, 2), s=normal(2, 2, 2))
    model = fusee.load(file, effort="none")
    for lengths in ([0, 2], [0, 0]):
        check(model, file, normal(3, 2, 2), int32(lengths))


def test_a_slice_may_start_past_2_to_the_31(path):
    text = """g (float[n, 0] x) => (y) { part = Slice(x, start, end)  y = Shape(part) }"""
    model = fusee.load(save(path, text, start=int64([2**31 + 1]), end=int64([2**32])), effort="none")
    for length, expected in ((5, 0), (2**31 + 8, 7), (2**33, 2**31 - 1)):
        assert model(numpy.empty((length, 0), "float32"))[0].tolist() == [expected, 0]


def load_model(path, nodes, initializers=()):
    graph = helper.make_graph(nodes, "g", [], [helper.make_empty_tensor_value_info("y")], initializers)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)]), path)
    return fusee.load(path, effort="none")


@pytest.mark.parametrize(
    ("dtype", "fields", "expected"),
    [
        (TensorProto.FLOAT, {"float_data": [1, 1], "raw_data": float32([5, 6]).tobytes()}, [5, 6]),
        (TensorProto.INT64, {"int64_data": [1, 1], "raw_data": int64([5, 6]).tobytes()}, [5, 6]),
        (TensorProto.INT64, {"int64_data": [5, 6], "float_data": [1, 1], "int32_data": [2, 2]}, [5, 6]),
        (TensorProto.BOOL, {"int32_data": [256, 0]}, [1, 0]),
        (TensorProto.BOOL, {"raw_data": b"\xff\0"}, [1, 0]),
    ],
)
def test_the_field_that_holds_a_tensor(path, dtype, fields, expected):
    tensor = TensorProto(name="w", data_type=dtype, dims=[2], **fields)
    model = load_model(path, [helper.make_node("Cast", ["w"], ["y"], to=TensorProto.INT32)], [tensor])
    assert model()[0].tolist() == expected


@pytest.mark.parametrize(
    ("dtype", "cause"), [(TensorProto.UINT8, "holds 300, which is no u8"), (TensorProto.FLOAT, "needs 8 bytes")]
)
def test_elements_of_another_type_are_an_error(path, dtype, cause):
    tensor = TensorProto(name="y", data_type=dtype, dims=[2], int32_data=[300, 1])
    with pytest.raises(RuntimeError, match=cause):
        load_model(path, [], [tensor])


def test_the_kind_of_an_attribute_tells_which_field_counts(path):
    node = helper.make_node("Constant", [], ["y"], value_ints=[5, 6])
    node.attribute[0].i = 9
    assert load_model(path, [node])()[0].tolist() == [5, 6]
