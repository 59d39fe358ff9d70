"""Small ONNX models for tests, and ONNX Runtime's answer for them."""

from pathlib import Path

import numpy
import onnx
import onnx.parser
import onnxruntime

import fusee
from backend_checks import fusee as command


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


def compiles_for(file, *calls, **options):
    """Checks each call, and returns the reports of the compiles that they took."""
    before = fusee.reports()
    model = fusee.load(file, **{"effort": "none", **options})
    for inputs in calls:
        check(model, file, *inputs)
    return [report for report in fusee.reports() if report not in before]


def expect_one_compile(file, *calls, limits=False):
    """The file that `fusee compile` makes of it serves the same calls."""
    (report,) = compiles_for(file, *calls)
    said = command("compile", file, "-o", f"{file}.fusee", "--effort", "none", "--isa", "baseline").stdout
    assert limits or "limit" not in said
    shipped = fusee.load(f"{file}.fusee")
    for inputs in calls:
        check(shipped, file, *inputs)
    return report


def dumped_run_graph(file, *inputs, **options):
    """The graph that runs on each call, after all passes."""
    folder = Path(f"{file}.dump")
    fusee.load(file, effort="none", dump=folder, **options)(*inputs)
    return next(folder.rglob("*_run.fir")).read_text()


def normal(*shape):
    return numpy.random.default_rng(shape).standard_normal(shape, dtype="float32")
