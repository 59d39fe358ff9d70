"""Small ONNX models for tests, and ONNX Runtime's answer for them."""

import numpy
import onnx
import onnx.parser
import onnxruntime

import fusee


def save(path, text, opset=18, external=False, **weights):
    """`text` is a graph in ONNX's own text syntax, with any functions after it."""
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["" : {opset}, "com.microsoft" : 1, "local" : 1]>\n{text}'
    )
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in weights.items())
    onnx.save(model, path, save_as_external_data=external, location="weights.bin", size_threshold=0)
    return str(path)


def reference(path, *inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(path, options)
    return session.run(None, {port.name: x for port, x in zip(session.get_inputs(), inputs, strict=True)})


def check(model, path, *inputs, tolerance=2e-5):
    for actual, expected in zip(model(*inputs), reference(path, *inputs), strict=True):
        numpy.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, strict=True)


def compiles(action):
    """The reports that it adds."""
    before = fusee.reports()
    action()
    return [report for report in fusee.reports() if report not in before]


def normal(*shape):
    return numpy.random.default_rng(shape).standard_normal(shape, dtype="float32")
