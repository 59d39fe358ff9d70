"""The onnx package's own tests."""

import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy
import onnx
import onnx.parser
import pytest

import fusee
from onnx_models import normal, reference

CONFORMANCE = Path(__file__).parent.parent / "conformance"


def test_the_node_tests_have_their_expected_outcomes():
    run = subprocess.run([sys.executable, CONFORMANCE / "onnx_nodes.py"], capture_output=True, text=True, timeout=1200)
    assert run.returncode == 0, run.stdout + run.stderr


@pytest.mark.parametrize(
    ("name", "result", "cause", "expected"),
    [
        ("test_abs", "passed", "", True),
        ("test_abs", "refused", "Fusee does not support: Abs", False),
        ("test_dequantizepacked_q4_0", "refused", "Fusee does not support: DequantizePacked", True),
        ("test_dequantizepacked_q4_0", "refused", "Fusee does not support: Cast", False),
        ("test_dequantizepacked_q4_0", "passed", "", False),
    ],
)
def test_a_new_refusal_or_a_needless_exception_is_a_surprise(monkeypatch, name, result, cause, expected):
    monkeypatch.syspath_prepend(CONFORMANCE)
    from onnx_nodes import surprise

    graph = onnx.parser.parse_graph("g (float x) => (float y) { y = Abs(x) }")
    case = SimpleNamespace(name=name, model=onnx.helper.make_model(graph))
    assert (surprise(case, result, cause) is None) == expected


def with_random_filters(model):
    """The light models fill each weight with one number, which makes all their logits equal."""
    graph, random = model.graph, numpy.random.default_rng(0)
    shapes = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    for node in list(graph.node):
        if node.op_type == "ConstantOfShape":
            shape = shapes[node.input[0]]
            if len(shape) == 1:  # Some are variances.
                values = random.uniform(0.5, 1.5, shape) / 4
            else:
                inputs = shape[1:].prod() if shape[0] > 1 else shape[-1]
                values = random.standard_normal(shape) * (2 / inputs) ** 0.5
            graph.initializer.append(onnx.numpy_helper.from_array(values.astype("float32"), node.output[0]))
            graph.node.remove(node)
    graph.node[-1].op_type = "Identity"  # In place of the softmax, which would hide all but the largest logits.
    model.ir_version = 4  # From here on, a weight need not be an input.
    return model


@pytest.mark.parametrize("name", ["squeezenet", "shufflenet", "inception_v1"])
def test_a_light_cnn_gives_onnx_runtimes_logits(tmp_path, name):
    light = Path(onnx.__file__).parent / f"backend/test/data/light/light_{name}.onnx"
    onnx.save(with_random_filters(onnx.load(light)), file := tmp_path / "model.onnx")
    image = normal(1, 3, 224, 224)
    (expected,), (for_black,) = reference(file, image), reference(file, 0 * image)
    tolerance = 1e-4 * numpy.abs(expected).max()
    assert min(expected.std(), (expected - for_black).std()) > 100 * tolerance
    numpy.testing.assert_allclose(fusee.load(file, effort="none")(image)[0], expected, 0, tolerance, strict=True)
