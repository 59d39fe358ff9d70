"""usage: write_seeds.py FOLDER TARGET... Writes the seeds of other projects' formats to FOLDER/TARGET."""

import functools
import io
import sys
import warnings
from pathlib import Path

import numpy
import onnx
import onnx.parser
from onnx.backend.test.case.node import collect_testcases

LARGEST = 4096  # libFuzzer keeps its inputs within the largest seed, and small ones run faster.
HEADER = '<ir_version: 10, opset_import: ["" : 18, "com.microsoft" : 1, "local" : 1]>'
# What the node tests lack: local functions, external data and ONNX Runtime's ops.
NODES = [
    "y = local.F <by = 3.0> (x)",
    "y = com.microsoft.BiasGelu(x, v)",
    "y = com.microsoft.SkipLayerNormalization(x, x, v, v, v)",
    "y, n = com.microsoft.EmbedLayerNormalization(m, m, w, w, w, v, v, m)",
    "y, p = com.microsoft.Attention <num_heads = 2, unidirectional = 1> (x, qkv, bias, m)",
    "y, a, b = com.microsoft.MultiHeadAttention <num_heads = 2> (x, x, x, bias, m)",
    "y = com.microsoft.RotaryEmbedding <interleaved = 1> (x, m, angles, angles)",
    "y = com.microsoft.FusedMatMul <transB = 1, alpha = 0.5> (x, w)",
    'y = com.microsoft.FusedGemm <activation = "LeakyRelu", activation_alpha = 0.5> (w, w, v)',
    "y = com.microsoft.DynamicQuantizeMatMul(x, bytes, v)",
    "y = com.microsoft.MatMulNBits <K = 8, N = 8, bits = 4, block_size = 16> (x, bytes, v, v)",
    "y, a, b = com.microsoft.GroupQueryAttention <num_heads = 2, kv_num_heads = 2, do_rotary = 1, softcap = 2.0,"
    ' local_window_size = 3> (x, x, x, past, past, last, total, angles, angles, m, "", sinks)',
]
FUNCTION = """<domain: "local", opset_import: ["" : 18]>
    F <by> (a) => (b) { k = Constant <value_float: float = @by> ()  b = Mul(a, k) }"""


@functools.cache
def node_tests():
    with warnings.catch_warnings(), numpy.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        return collect_testcases(None)


def other_models():
    shapes = {"v": [8], "w": [8, 8], "qkv": [8, 24], "bias": [24], "angles": [9, 2], "sinks": [2]}
    ports = "float[B, S, 8] x, int32[B, S] m, uint8[8, 8] bytes, float[B, 2, P, 4] past, int32[B] last"
    for node in NODES:
        graph = f"g ({ports}) => (float[B, S, 8] y) {{ total = Constant <value = int32 {{200}}> ()  {node} }}"
        model = onnx.parser.parse_model(f"{HEADER} {graph} {FUNCTION}")
        for name in shapes.keys() & model.graph.node[1].input:
            weight = model.graph.initializer.add(name=name, data_type=1, dims=shapes[name], data_location="EXTERNAL")
            weight.external_data.add(key="location", value="weights.bin")
            weight.external_data.add(key="offset", value="64")
        yield model


def onnx_seeds():
    """Each node test has its small inputs as weights, which shapes can depend on, and then also sizes that vary."""
    yield from (model.SerializeToString() for model in other_models())
    for case in node_tests():
        model = onnx.ModelProto.FromString(case.model.SerializeToString())
        for port, value in zip(model.graph.input, case.data_sets[0][0], strict=False):
            if isinstance(value, numpy.ndarray | numpy.generic) and value.size <= 8:
                model.graph.initializer.append(onnx.numpy_helper.from_array(numpy.asarray(value), port.name))
        yield model.SerializeToString()
        for port in model.graph.input:
            for axis in port.type.tensor_type.shape.dim:
                axis.dim_param = f"n{axis.dim_value}"
        yield model.SerializeToString()


def arrays():
    for dtype in ("?", "u1", "i2", "u4", "i8", "f2", "f4", "f8"):
        for shape in ((), (0, 3), (5,), (2, 3, 2)):
            yield numpy.ones(shape, dtype)


def npy_seeds():
    for array in arrays():
        for variant, version in ((array, (1, 0)), (array.T.astype(array.dtype.newbyteorder()), (3, 0))):
            file = io.BytesIO()
            numpy.lib.format.write_array(file, variant, version)
            yield file.getvalue()


def pb_seeds():
    for array in arrays():
        raw = onnx.numpy_helper.from_array(array, "x")
        yield raw.SerializeToString()
        yield onnx.helper.make_tensor("x", raw.data_type, array.shape, array.flatten()).SerializeToString()


def pt2_seeds():
    import pt2_seeds  # It needs torch and a built Fusee.

    return pt2_seeds.pt2_seeds()


SEEDS = {"onnx": onnx_seeds, "npy": npy_seeds, "pb": pb_seeds, "pt2": pt2_seeds}


def main():
    folder, *targets = sys.argv[1:]
    for target in SEEDS.keys() & targets:
        Path(folder, target).mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(SEEDS[target]()):
            if len(seed) <= LARGEST * (3 if target == "pt2" else 1):  # Its JSON is wordy.
                Path(folder, target, str(number)).write_bytes(seed)


if __name__ == "__main__":
    main()
