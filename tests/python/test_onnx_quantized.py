"""Weights of 2 to 16 bits in ONNX files stay narrow, and give ONNX Runtime's answers."""

import re
from pathlib import Path

import ml_dtypes
import numpy
import pytest

import fusee
from onnx_models import check, compiles, normal, reference, save


def codes(dtype, *shape):
    limits = ml_dtypes.iinfo(dtype)
    return numpy.random.default_rng(shape).integers(limits.min, limits.max + 1, shape).astype(dtype)


def prepared_bytes(file, *inputs):
    """What the packed weights take, from a dump."""
    folder = Path(file).parent / "dump"
    fusee.load(file, effort="none", dump=folder)(*inputs)
    (run,) = folder.glob("*_run.fir")
    found = re.findall(r"prepared\d+.* = parameter [a-z]+(\d+)\[(.*?)\]", run.read_text())
    return sum(int(bits) // 8 * int(numpy.prod([int(n) for n in shape.split(",")])) for bits, shape in found)


def n_bits(folder, bits, depth, block, zeros=None, level=1, dtype="float32"):
    blocks = -(-depth // block)
    weights = {
        "w": codes("uint8", 24, blocks, block * bits // 8),
        "scales": (normal(24, blocks) / 2**bits).astype(dtype),
        "bias": normal(24).astype(dtype),
        "packed": codes("uint8", 24, -(-blocks * bits // 8)),
        "real": (normal(24 * blocks) + 8).astype(dtype),
    }
    kind = {"float32": "float", "float16": "float16"}[dtype]
    return save(
        folder / "m.onnx",
        f"""g ({kind}[n, s, {depth}] x) => ({kind}[n, s, 24] y) {{
            y = com.microsoft.MatMulNBits
                <K = {depth}, N = 24, bits = {bits}, block_size = {block}, accuracy_level = {level}>
                (x, w, scales, {zeros or '""'}, "", bias) }}""",
        **weights,
    )


@pytest.mark.parametrize(
    ("bits", "depth", "block", "zeros", "level"),
    [
        (4, 64, 32, None, 1),
        (4, 80, 32, "packed", 0),
        (4, 96, 16, "real", 1),
        (8, 80, 32, None, 1),
        (8, 64, 64, "packed", 1),
        (2, 96, 32, "packed", 1),
        (4, 80, 16, None, 4),
        (4, 80, 32, "packed", 4),
        (4, 320, 64, None, 4),
        (4, 300, 128, "packed", 4),
        (4, 512, 256, None, 4),
    ],
)
def test_matmul_n_bits(tmp_path, bits, depth, block, zeros, level):
    file = n_bits(tmp_path, bits, depth, block, zeros, level)
    model = fusee.load(file, effort="none")
    (report,) = compiles(lambda: [check(model, file, normal(n, s, depth), tolerance=1e-4) for n, s in [(5, 3), (1, 1)]])
    assert sum(row["name"].startswith("quantized_matmul") for row in report.kernels().rows) == 1


def test_only_accuracy_level_4_rounds_the_activations(tmp_path):
    x = normal(2, 3, 64)
    exact, rounded = (fusee.load(n_bits(tmp_path, 8, 64, 32, level=level), effort="none")(x)[0] for level in (3, 4))
    numpy.testing.assert_allclose(exact, reference(n_bits(tmp_path, 8, 64, 32), x)[0], atol=1e-5)
    assert 1e-3 < numpy.abs(rounded - exact).max() < 0.1


def test_matmul_n_bits_in_float16(tmp_path):
    file = n_bits(tmp_path, 4, 96, 32, "packed", dtype="float16")
    check(fusee.load(file, effort="none"), file, normal(2, 3, 96).astype("float16"), tolerance=5e-3)


@pytest.mark.parametrize(("zeros", "scale_bytes"), [("", 4), (", zeros", 2)])
def test_an_embedding_and_the_output_layer_share_one_narrow_table(tmp_path, zeros, scale_bytes):
    scales = normal(80, 4) if scale_bytes == 4 else normal(80, 4).astype(ml_dtypes.bfloat16).astype("float32")
    file = save(
        tmp_path / "m.onnx",
        f"""g (int64[n] ids) => (float[n, 128] x, float[n, 80] y) {{
            table = Reshape(w, shape)
            x = com.microsoft.GatherBlockQuantized <bits = 4, block_size = 32> (table, ids, scales{zeros})
            y = com.microsoft.MatMulNBits <K = 128, N = 80, bits = 4, block_size = 32> (x, w, scales{zeros}) }}""",
        w=codes("uint8", 80, 4, 16),
        scales=scales / 16,
        zeros=codes("uint8", 80, 2),
        shape=numpy.int64([80, 64]),
    )
    ids = numpy.int64([0, 79, -1, 17])
    model = fusee.load(file, effort="none")
    check(model, file, ids, tolerance=1e-4)
    assert prepared_bytes(file, ids) // 80 == 64 + 4 * (scale_bytes + bool(zeros))
    with pytest.raises(IndexError, match=r"GatherBlockQuantized.*index 80 is out of bounds"):
        model([80])


@pytest.mark.parametrize(
    ("dtype", "shape", "gather_axis", "quantize_axis", "has_zeros"),
    [
        ("int4", (9, 40), 0, 1, False),
        ("uint4", (9, 33), 0, 1, True),
        ("int4", (20, 5, 3), 1, 0, True),
        ("uint8", (9, 3, 24), 0, 2, False),
    ],
)
def test_gather_block_quantized(tmp_path, dtype, shape, gather_axis, quantize_axis, has_zeros):
    blocks = list(shape)
    blocks[quantize_axis] = -(-shape[quantize_axis] * (2 if dtype == "uint8" else 1) // 16)
    file = save(
        tmp_path / "m.onnx",
        f"""g (int32[2, 2] ids) => (float[{", ".join("?" * (len(shape) + 1))}] y) {{
            y = com.microsoft.GatherBlockQuantized
                <block_size = 16, gather_axis = {gather_axis}, quantize_axis = {quantize_axis}>
                (w, ids, scales{", zeros" if has_zeros else ""}) }}""",
        opset=21,
        w=codes(numpy.dtype(dtype), *shape),
        scales=normal(*blocks),
        zeros=codes(numpy.dtype(dtype), *blocks),
    )
    check(fusee.load(file, effort="none"), file, numpy.int32([[0, 4], [-2, 1]]))


@pytest.mark.parametrize(
    ("dtype", "attributes", "scale_shape", "product", "has_zeros"),
    [
        ("int4", "axis = 0, block_size = 32", (3, 80), "MatMul(x, w)", False),
        ("uint4", "axis = 0, block_size = 64", (2, 80), "MatMul(x, w)", True),
        ("uint4", "axis = 0, block_size = 16", (5, 80), "MatMul(x, w)", False),
        ("int4", "axis = 1, block_size = 16", (80, 5), "Gemm <transB = 1> (x, w)", True),
        ("int8", "axis = 1", (80,), "MatMul(x, w)", True),
        ("uint8", "axis = 0", (80,), "Gemm <transB = 1> (x, w)", False),
        ("int4", "axis = 0, block_size = 5", (16, 80), "MatMul(x, w)", True),
        ("int4", "axis = 1, block_size = 16", (80, 5), "MatMul(x, w)", False),
    ],
)
def test_dequantize_linear_of_weights(tmp_path, dtype, attributes, scale_shape, product, has_zeros):
    file = save(
        tmp_path / "m.onnx",
        f"""g (float[n, 80] x) => (float[n, 80] y) {{
            w = DequantizeLinear <{attributes}> (q, scales{", zeros" if has_zeros else ""})  y = {product} }}""",
        opset=21,
        external=True,
        q=codes(numpy.dtype(dtype), 80, 80),
        scales=normal(*scale_shape) / 64,
        zeros=codes(numpy.dtype(dtype), *scale_shape),
    )
    check(fusee.load(file, effort="none"), file, normal(7, 80), tolerance=1e-4)
    runs_along_the_sum = "= 5" not in attributes and (scale_shape, product) != ((80, 5), "MatMul(x, w)")
    assert (prepared_bytes(file, normal(7, 80)) < 80 * 80 * 2) == runs_along_the_sum


def test_codes_of_four_bits_are_refused_by_other_ops(tmp_path):
    file = save(
        tmp_path / "m.onnx",
        "g (float[4] x) => (float[4] y) { q = QuantizeLinear(x, scale, zero)  y = DequantizeLinear(q, scale, zero) }",
        opset=21,
        scale=numpy.float32(0.5),
        zero=numpy.zeros((), ml_dtypes.int4),
    )
    with pytest.raises(Exception, match=r"QuantizeLinear.*4 bits only as weights that are dequantised"):
        fusee.load(file)


def test_large_float16_weights_stay_narrow_and_shared(tmp_path):
    file = save(
        tmp_path / "m.onnx",
        """g (int64[n] ids) => (float16[n, 640] y) {
            x = Gather(table, ids)  w = Transpose(table)  y = MatMul(x, w) }""",
        table=(normal(640, 128) / 8).astype("float16"),
    )
    model = fusee.load(file, effort="none")
    for ids in (numpy.int64([3]), numpy.arange(0, 640, 31)):
        check(model, file, ids, tolerance=2e-3)
    assert prepared_bytes(file, ids) == 640 * 128 * 2


def test_a_bad_index_in_a_branch_that_is_not_taken_is_no_error(tmp_path):
    file = save(
        tmp_path / "m.onnx",
        """g (bool taken, float[32] scales, int64[1] i) => (float[1, 64] y) {
            y = If (taken) <
                then_branch = a () => (float[1, 64] row) {
                    w = DequantizeLinear <axis = 0> (q, scales)  row = Gather(w, i) },
                else_branch = b () => (float[1, 64] other) { other = Identity(fallback) }> }""",
        q=codes("int8", 32, 64),
        fallback=normal(1, 64),
    )
    model = fusee.load(file, effort="none")
    for taken, i in [(False, 99), (True, 31)]:
        check(model, file, numpy.array(taken), normal(32), numpy.int64([i]))
