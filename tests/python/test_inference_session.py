"""`fusee.InferenceSession` beside ONNX Runtime's, and `fusee.replace_onnxruntime`."""

import os
from pathlib import Path

import numpy
import onnx
import onnxruntime
import pytest

import fusee
from backend_checks import run_python
from onnx_models import normal, save

GRAPH = """
    scaled (float[batch, 3] x, int64[?] ids, float scale, float[3] bias) => (float[batch, 3] y, float[?] picked) {
        product = Mul(x, scale)
        y = Add(product, bias)
        picked = Gather(bias, ids)
    }
"""
FEED = {"x": normal(2, 3), "ids": numpy.array([2, 0]), "scale": numpy.array(2, "float32")}


@pytest.fixture
def path(tmp_path):
    model = onnx.load(save(tmp_path / "m.onnx", GRAPH, bias=normal(3)))
    model.producer_name, model.domain, model.doc_string, model.model_version = "maker", "org.example", "größe", 7
    model.graph.doc_string = "the graph"
    onnx.helper.set_model_props(model, {"character": "a\nb\n字", "empty": ""})
    onnx.save(model, tmp_path / "m.onnx")
    return tmp_path / "m.onnx"


def outcome(engine, path, names, feed):
    """The results, or the name of the exception."""
    try:
        return engine.InferenceSession(path).run(names, feed)
    except Exception as error:
        return type(error).__name__


@pytest.mark.parametrize("source", [str, Path, Path.read_bytes])
def test_a_model_says_the_same_of_itself(path, source):
    ours, theirs = fusee.InferenceSession(source(path)), onnxruntime.InferenceSession(source(path))
    for ports in ("get_inputs", "get_outputs", "get_overridable_initializers"):
        expected = [(port.name, port.type, port.shape) for port in getattr(theirs, ports)()]
        assert [(port.name, port.type, port.shape) for port in getattr(ours, ports)()] == expected
    for name in ("_model_path", "_providers", "_provider_options"):
        assert getattr(ours, name) == getattr(theirs, name)
    assert len({*ours.get_inputs(), ours.get_session_options()}) == 4
    metadata = ours.get_modelmeta()
    assert metadata._asdict() == {name: getattr(theirs.get_modelmeta(), name) for name in metadata._fields}
    assert (ours.get_providers(), ours.get_provider_options()) == (
        theirs.get_providers(),
        theirs.get_provider_options(),
    )
    numpy.testing.assert_array_equal(ours.run(None, FEED)[1], theirs.run(None, FEED)[1])


@pytest.mark.parametrize(
    ("names", "changes"),
    [
        (None, {}),
        ([], {}),
        (["picked", "y", "picked"], {}),
        (None, {"x": [[1, 2, 3]], "ids": [1.7]}),
        (None, {"x": [normal(3), normal(3)]}),
        (None, {"x": normal(3, 4).T}),
        (None, {"scale": [3.0]}),
        (None, {"scale": numpy.full((1, 1, 1), 3, "float32")}),
        (None, {"bias": normal(3)}),
        (None, {"bias": None, "none": None}),
        (["none"], {}),
        (None, {"none": normal(1)}),
        (None, {"x": normal(2, 3).astype("float64")}),
        (None, {"x": normal(2, 4)}),
        (None, {"x": normal(3)}),
        (None, {"ids": [3]}),
        (None, {"ids": ...}),
    ],
)
def test_a_run_has_the_same_outcome(path, names, changes):
    feed = {name: value for name, value in (FEED | changes).items() if value is not ...}
    actual, expected = (outcome(engine, path, names, feed) for engine in (fusee, onnxruntime))
    assert type(actual) is type(expected)
    if isinstance(expected, str):
        assert actual == expected
    else:
        for ours, theirs in zip(actual, expected, strict=True):
            numpy.testing.assert_allclose(ours, theirs, rtol=1e-6, strict=True)


def test_bytes_serve_a_call_that_needs_the_model_again(tmp_path):
    """The first call frees the weights. The second has other sizes for axes of one name, and so needs another graph."""
    text = "g (float[n, 512] a, float[n] b) => (float[n, 512] y, float[n] z) { y = MatMul(a, w) z = Neg(b) }"
    weights = normal(512, 512)
    session = fusee.InferenceSession(Path(save(tmp_path / "m.onnx", text, w=weights)).read_bytes())
    for length in (2, 5):
        a = normal(2, 512)
        numpy.testing.assert_allclose(session.run(["y"], {"a": a, "b": normal(length)})[0], a @ weights, atol=1e-3)


def test_a_scalar_may_be_wrapped_after_a_fixed_model_has_compiled(tmp_path):
    text = "g (float[2, 512] a, float s) => (float[2, 512] y) { p = MatMul(a, w) y = Mul(p, s) }"
    a, weights = normal(2, 512), normal(512, 512)
    file = Path(save(tmp_path / "m.onnx", text, w=weights))
    for source in (file, file.read_bytes()):
        session = fusee.InferenceSession(source, fusee.SessionOptions(intra_op_num_threads=-1))
        for scale in (numpy.array(2, "float32"), [2]):
            numpy.testing.assert_allclose(session.run(None, {"a": a, "s": scale})[0], 2 * a @ weights, atol=1e-3)


def test_options_set_the_threads_and_fix_named_sizes(path):
    options = fusee.SessionOptions()
    options.intra_op_num_threads = 1
    options.add_free_dimension_override_by_name("batch", 2)
    session = fusee.InferenceSession(path, options)
    assert session.get_inputs()[0].shape == session.get_outputs()[0].shape == [2, 3]
    session.run(None, FEED)
    assert ", 1 thread." in str(fusee.reports()[-1].kernels())
    assert outcome(fusee, path, None, FEED | {"x": normal(4, 3)}) != "InvalidArgument"
    with pytest.raises(RuntimeError, match="x") as caught:
        session.run(None, FEED | {"x": normal(4, 3)})
    assert type(caught.value).__name__ == "InvalidArgument"


@pytest.mark.parametrize("ir_version", [3, 10])
def test_fixing_a_named_size_makes_no_initializer_required(tmp_path, ir_version):
    file = save(tmp_path / "m.onnx", "g (float[n] x, float[n] b) => (float[n] y) { y = Add(x, b) }", b=normal(3))
    model = onnx.load(file)
    model.ir_version = ir_version
    feeds = [{"x": normal(3)}, {"x": normal(3), "b": normal(3)}][: 1 if ir_version < 4 else 2]

    def seen_by(engine):
        options = engine.SessionOptions()
        options.add_free_dimension_override_by_name("n", 3)
        session = engine.InferenceSession(model.SerializeToString(), options)
        inputs = [(port.name, port.shape) for port in session.get_inputs()]
        optional = [port.name for port in session.get_overridable_initializers()]
        return inputs, optional, [session.run(None, feed)[0].tolist() for feed in feeds]

    assert seen_by(fusee) == seen_by(onnxruntime)


def test_options_of_another_type_are_refused_by_name(path):
    with pytest.raises(TypeError, match=r"must be a fusee\.SessionOptions or None, not onnxruntime\."):
        fusee.InferenceSession(path, onnxruntime.SessionOptions())
    with pytest.raises(TypeError, match=r"fusee\.SessionOptions or None, not list; give providers by keyword"):
        fusee.InferenceSession(path, ["CPUExecutionProvider"])
    with pytest.raises(TypeError, match=r"must be a fusee\.RunOptions"):
        fusee.InferenceSession(path).run(None, FEED, onnxruntime.RunOptions())


@pytest.mark.parametrize(
    ("name", "size", "kind"),
    [
        ("weights.bin", None, "Fail"),
        ("weights.bin", 100, "Fail"),
        ("m.onnx", None, "NoSuchFile"),
        ("m.onnx", 0, "InvalidArgument"),
        ("m.onnx", 2, "InvalidArgument"),
        ("m.onnx", 40, "InvalidProtobuf"),
    ],
)
def test_a_file_that_is_missing_or_cut_short_raises_the_same_exception(tmp_path, name, size, kind):
    text = "g (float[64] x) => (float[64] y) { y = MatMul(x, w) }"
    file = save(tmp_path / "m.onnx", text, external=True, w=normal(64, 64))
    if size is None:
        os.remove(tmp_path / name)
    else:
        os.truncate(tmp_path / name, size)
    assert [outcome(engine, file, None, {"x": normal(64)}) for engine in (fusee, onnxruntime)] == [kind, kind]


def test_an_ort_file_is_unsupported_and_not_corrupt(path):
    options, converted = onnxruntime.SessionOptions(), path.with_suffix(".ort")
    options.optimized_model_filepath = str(converted)
    onnxruntime.InferenceSession(path, options)
    for source in (converted, converted.read_bytes()):
        with pytest.raises(NotImplementedError, match=r"does not support ONNX Runtime's \.ort format"):
            fusee.InferenceSession(source)
    with pytest.raises(RuntimeError, match=r"does not support ONNX Runtime's \.ort format"):
        fusee.load(converted)

    model = onnx.load(path)
    model.producer_name = "ORTModule"
    assert model.SerializeToString()[4:8] == b"ORTM"
    fusee.InferenceSession(model.SerializeToString())


def test_the_package_lists_its_classes_before_it_imports_them():
    run_python("""
        import sys, fusee
        assert set(fusee.__all__) <= set(dir(fusee))
        assert fusee.SessionOptions and fusee.RunOptions and "numpy" not in sys.modules
        assert all(getattr(fusee, name) for name in fusee.__all__)
    """)


def test_providers_are_an_order_of_preference(path):
    fusee.InferenceSession(path, providers=[("CPUExecutionProvider", {"arena_extend_strategy": "kSameAsRequested"})])
    with pytest.warns(UserWarning, match="no CUDAExecutionProvider"):
        fusee.InferenceSession(path, providers=["CUDAExecutionProvider", "CPUExecutionProvider"])
    with pytest.raises(NotImplementedError, match="no CUDAExecutionProvider"):
        fusee.InferenceSession(path, providers=["CUDAExecutionProvider"])


@pytest.mark.parametrize(
    ("action", "cause"),
    [
        (lambda path: fusee.InferenceSession(path, fusee.SessionOptions(enable_profiling=True)), "enable_profiling"),
        (lambda path: fusee.InferenceSession(path, fusee.SessionOptions(optimized_model_filepath="o")), "filepath"),
        (lambda path: fusee.SessionOptions().register_custom_ops_library("ops.so"), "custom ops"),
        (lambda path: fusee.InferenceSession(path).io_binding(), "IOBinding"),
        (lambda path: fusee.InferenceSession(path).run(None, FEED, fusee.RunOptions(terminate=True)), "terminate"),
        (lambda path: fusee.InferenceSession(path.with_name("none.onnx")), "none.onnx does not exist"),
        (lambda path: fusee.InferenceSession(path.read_bytes()[:40]), "the model in memory"),
        (lambda path: fusee.InferenceSession(b""), "no graph"),
        (lambda path: fusee.InferenceSession(save(path, "g (float x) => (float y) { y = Nope(x) }")), "support: Nope"),
        (
            lambda path: fusee.InferenceSession(Path(save(path, GRAPH, external=True, bias=normal(3))).read_bytes()),
            "must be loaded from its path",
        ),
    ],
)
def test_what_cannot_be_honoured_is_an_error_that_names_it(path, action, cause):
    with pytest.raises(RuntimeError, match=cause):
        action(path)


def test_one_line_puts_it_under_a_package_with_no_onnxruntime_or_torch(path):
    printed = run_python(f"""
        import importlib.util, sys
        import fusee
        fusee.replace_onnxruntime()
        fusee.replace_onnxruntime()

        import onnxruntime as ort
        from onnxruntime import GraphOptimizationLevel, get_available_providers
        from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

        options = ort.SessionOptions()
        options.graph_optimization_level = GraphOptimizationLevel.ORT_ENABLE_ALL
        session = ort.InferenceSession({str(path)!r}, options, get_available_providers())
        try:
            session.run(["none"], dict(x=[[1, 2, 3]], ids=[0], scale=[1]))
        except InvalidArgument as error:
            print(error)
        try:
            ort.OrtValue
        except AttributeError as error:
            print(error)
        assert importlib.util.find_spec("onnxruntime") and "torch" not in sys.modules
        assert "onnxruntime" not in open("/proc/self/maps").read()
    """)
    assert "there is no output none" in printed
    assert "has no onnxruntime.OrtValue" in printed


def test_it_is_too_late_once_onnxruntime_is_imported():
    with pytest.raises(RuntimeError, match="imported already"):
        fusee.replace_onnxruntime()
