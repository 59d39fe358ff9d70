"""A loaded model needs no file, holds its weights once, and reads no file outside its folder."""

import ast
import os
from pathlib import Path

import numpy
import pytest
import torch

import exported
import fusee as package
from backend_checks import fusee, run_python
from onnx_models import normal, save

FIXED = "g (int64[2] i) => (float[2, 256] y) { e = Gather(table, i)  y = MatMul(e, w) }"
VARYING = FIXED.replace("[2", "[n")
# Each side of n > 2 has its own graph, and only one of them reads v.
BRANCHING = """g (int64[n] i) => (float[n, 256] y) {
    e = Gather(table, i)  n = Size(i)  two = Constant <value_int = 2> ()  many = Greater(n, two)
    y = If (many) <then_branch = a () => (float[n, 256] p) { h = MatMul(e, v)  p = MatMul(h, w) },
                   else_branch = b () => (float[n, 256] q) { q = MatMul(e, w) }> }"""
WEIGHTS = {"table": normal(300, 256), "w": normal(256, 256) / 16, "v": normal(256, 256) / 16}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FUSEE_EFFORT", "none")
    Path("m").mkdir()


class Lookup(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.w = (torch.nn.Parameter(torch.tensor(WEIGHTS[name])) for name in ("table", "w"))

    def forward(self, i):
        return self.table[i] @ self.w


def compiled(path):
    fusee("compile", path, "-o", "m/m.fusee")
    return "m/m.fusee"


def overwrite(path):
    with open(path, "r+b") as file:
        file.write(b"\x7f" * path.stat().st_size)


@pytest.mark.parametrize("damage", [overwrite, lambda path: os.truncate(path, 0)], ids=["overwritten", "truncated"])
@pytest.mark.parametrize(
    "write",
    [
        lambda: save("m/m.onnx", FIXED, **WEIGHTS),
        lambda: save("m/m.onnx", VARYING, **WEIGHTS),
        lambda: save("m/m.onnx", VARYING, external=True, **WEIGHTS),
        lambda: compiled(save("m/m.onnx", VARYING, **WEIGHTS)),
        lambda: exported.save("m/m.pt2", Lookup(), (torch.arange(2),), (torch.arange(3),)),
    ],
    ids=["fixed", "lazy", "external", "fusee", "pt2"],
)
def test_a_model_outlives_its_files(write, damage):
    model = package.load(write())
    for path in Path("m").iterdir():
        damage(path)
    numpy.testing.assert_allclose(model([299, 5])[0], WEIGHTS["table"][[299, 5]] @ WEIGHTS["w"], atol=1e-5)


@pytest.mark.parametrize("temporary", [".", "missing"], ids=["from_disk", "from_memory"])
@pytest.mark.parametrize("external", [False, True])
def test_a_later_compile_finds_the_weights_that_an_earlier_one_packed(external, temporary, monkeypatch):
    monkeypatch.setenv("TMPDIR", temporary)
    model = package.load(save("m/m.onnx", BRANCHING, external=external, **WEIGHTS))
    table, w, v = WEIGHTS.values()
    for i in ([1, 299], [7, 8, 9], [4]):
        numpy.testing.assert_allclose(model(i)[0], (table[i] @ v if len(i) > 2 else table[i]) @ w, atol=1e-4)
        for path in Path("m").iterdir():
            os.truncate(path, 0)
    assert os.listdir() == ["m"]


def test_verify_still_has_the_original_weights():
    model = package.load(save("m/m.onnx", FIXED, **WEIGHTS), verify=True)
    numpy.testing.assert_allclose(model([0, 1])[0], WEIGHTS["table"][:2] @ WEIGHTS["w"], atol=1e-5)


def test_weights_are_held_once_even_while_they_are_packed():
    layers, width = 12, 2048
    weight_bytes = layers * width * width * 4
    chain = " ".join(f"x{i + 1} = MatMul(x{i}, w{i})" for i in range(layers))
    weights = {f"w{i}": numpy.eye(width, dtype="float32") * (i % 3 + 1) for i in range(layers)}
    save("m/fixed.onnx", f"g (float[16, {width}] x0) => (float x{layers}) {{ {chain} }}", external=True, **weights)
    sliced = (
        f"g (float[n, {width}] x) => (float x{layers}) {{ a = Constant <value_ints = [0]> ()"
        f"  b = Constant <value_ints = [16]> ()  x0 = Slice(x, a, b)  {chain} }}"
    )
    save("m/sliced.onnx", sliced, **weights)
    for file, rows in (("m/fixed.onnx", [16]), ("m/sliced.onnx", [20, 9])):
        program = f"""
            import numpy, fusee
            def memory(name):
                return 1024 * int(open("/proc/self/status").read().split(name + ":")[1].split()[0])
            before, model, peaks = memory("VmRSS"), fusee.load("{file}", threads=1), []
            for rows in {rows}:
                assert (model(numpy.ones((rows, {width}), "float32"))[0] == 6**4).all()
                peaks.append(memory("VmHWM") - before)
            print((memory("VmRSS") - before, peaks[0]))
        """
        resident, peak = ast.literal_eval(run_python(program))
        assert resident < 1.3 * weight_bytes
        assert peak < 1.65 * weight_bytes


def test_a_file_that_is_compiled_for_three_shapes_holds_its_packed_weights_once():
    weights = {f"w{i}": numpy.eye(2048, dtype="float32") * (i + 1) for i in range(6)}
    chain = " ".join(f"x{i + 1} = MatMul(x{i}, w{i})" for i in range(6))
    save(
        "m/m.onnx",
        f"g (float[3, 4, 5, 2048] x, int64[2] axes) => (float x6) {{ x0 = ReduceMax(x, axes) {chain} }}",
        **weights,
    )
    program = """
        import numpy, fusee
        model, resident = fusee.load("m/m.onnx", threads=1), []
        for axes in ([0, 1], [0, 2], [1, 2]):
            assert (model(numpy.ones((3, 4, 5, 2048), "float32"), axes)[0] == 720).all()
            resident.append(1024 * int(open("/proc/self/status").read().split("VmRSS:")[1].split()[0]))
        print((len(fusee.reports()), resident[-1] - resident[0]))
    """
    compiles, growth = ast.literal_eval(run_python(program))
    assert compiles == 3
    assert growth < 0.2 * sum(weight.nbytes for weight in weights.values())


def save_large(last):
    """The weights are packed in several batches. Its result is x * 2**6, and then the node `last` of that."""
    chain = " ".join(f"x{i + 1} = MatMul(x{i}, w{i})" for i in range(6))
    weights = {f"w{i}": numpy.eye(2048, dtype="float32") * 2 for i in range(6)}
    text = f"g (float[n, 2048] x0) => (float y) {{ {chain} {last} }}"
    return save("m/m.onnx", text, external=True, far=numpy.int64([0, 2048]), **weights)


def bytes_written():
    return int(Path("/proc/self/io").read_text().split("wchar:")[1].split()[0])


def test_a_fixed_model_with_a_scalar_input_writes_no_weights_to_disk():
    text = "g (float[4, 2048] x, float k) => (float[4, 2048] y) { p = MatMul(x, w)  y = Mul(p, k) }"
    file = save("m/m.onnx", text, w=numpy.eye(2048, dtype="float32"))
    before = bytes_written()
    assert (package.load(file)(numpy.ones((4, 2048), "float32"), 2.0)[0] == 2).all()
    assert bytes_written() - before < 2**22


TIED = """g (float[n, 256] x, float[n] b, float k) => (float[n, 256] y, float[n] z) {
    p = MatMul(x, w)  y = Mul(p, k)  z = Neg(b) }"""
FITTING = {"x": normal(2, 256), "b": normal(2), "k": 2.0}
MISFITS = [
    ({"k": [2.0]}, r"the input k is a scalar, and is given with the shape \[1\]"),
    ({"b": normal(3)}, "the size n is 2 in the input x, and 3 in b"),
]


def with_freed_originals():
    model = package.load(save("m/m.onnx", TIED, external=True, w=WEIGHTS["w"]))
    model(**FITTING)
    return model


@pytest.mark.parametrize("misfit", [misfit for misfit, _ in MISFITS])
def test_a_model_reads_its_files_again_once_and_from_any_working_folder(misfit, monkeypatch):
    model = with_freed_originals()
    monkeypatch.chdir("m")
    for _ in range(2):
        numpy.testing.assert_allclose(model(**FITTING | misfit)[0], 2 * FITTING["x"] @ WEIGHTS["w"], atol=1e-4)
        Path("m.onnx").unlink(missing_ok=True)


@pytest.mark.parametrize(("misfit", "need"), MISFITS)
@pytest.mark.parametrize("damage", [overwrite, os.remove])
@pytest.mark.parametrize("name", ["m.onnx", "weights.bin"])
def test_a_call_that_needs_a_changed_file_says_why(name, damage, misfit, need):
    model = with_freed_originals()
    damage(Path("m", name))
    with pytest.raises(RuntimeError, match=f"{need}.*m/{name} has been changed or deleted"):
        model(**FITTING | misfit)
    numpy.testing.assert_allclose(model(**FITTING)[0], 2 * FITTING["x"] @ WEIGHTS["w"], atol=1e-4)


def test_only_onnx_looks_for_its_file_when_a_scalar_is_wrapped():
    model = package.load(exported.save("m/m.pt2", torch.nn.ReLU(), (torch.tensor(3),)))
    os.remove("m/m.pt2")
    with pytest.raises(RuntimeError, match=r"must have the shape \[\], not \[1\]"):
        model([3])


def test_a_model_with_one_graph_for_all_sizes_writes_no_weights_to_disk():
    model = package.load(save_large("y = Identity(x6)"))
    before = bytes_written()
    for rows in (3, 5):
        assert (model(numpy.ones((rows, 2048), "float32"))[0] == 64).all()
    assert bytes_written() - before < 2**22


def test_a_failure_while_weights_are_packed_leaves_no_model_with_zeros_for_them():
    model = package.load(save_large("rows = Gather <axis = 1> (w5, far)  y = MatMul(x6, rows)"))
    x = numpy.ones((3, 2048), "float32")
    with pytest.raises(IndexError, match="index 2048"):
        model(x)
    with pytest.raises(RuntimeError, match="load the model again"):
        model(x)


@pytest.mark.parametrize("file", ["m/weights.bin", "m/m.fusee"])
def test_mapping_is_an_option(file, monkeypatch):
    compiled(save("m/m.onnx", FIXED, external=True, **WEIGHTS))

    def is_mapped(**options):
        model = package.load(file.replace("weights.bin", "m.onnx"), **options)
        numpy.testing.assert_allclose(model([0, 1])[0], WEIGHTS["table"][:2] @ WEIGHTS["w"], atol=1e-5)
        return str(Path(file).resolve()) in Path("/proc/self/maps").read_text()

    assert not is_mapped()
    assert is_mapped(map_weights=True)
    monkeypatch.setenv("FUSEE_MAP_WEIGHTS", "on")
    assert is_mapped()


def moved(source, target):
    """Leaves a link in the file's place."""
    Path(target).parent.mkdir(parents=True, exist_ok=True)
    Path(source).rename(target)
    Path(source).symlink_to(os.path.relpath(target, Path(source).parent))


@pytest.mark.parametrize(
    ("moves", "allowed"),
    [
        ({"m/weights.bin": "m/data/weights"}, True),
        ({"m/weights.bin": "blobs/1", "m/m.onnx": "blobs/2"}, True),
        ({"m/m.onnx": "blobs/2"}, True),
        ({"m": "elsewhere"}, True),
        ({"m/weights.bin": "hub/blobs/ab/1", "m/m.onnx": "hub/blobs/cd/2"}, True),
        ({"m/weights.bin": "hub/blobs/ab/1", "m/m.onnx": "hub/repository/blobs/2"}, True),
        ({"m/weights.bin": "hub/blobs/ab/1"}, False),
        ({"m/weights.bin": "weights.bin"}, False),
        ({"m/weights.bin": "m2/weights.bin"}, False),
        ({"m/weights.bin": "other/1", "m/m.onnx": "blobs/2"}, False),
    ],
)
def test_external_data_must_resolve_inside_the_folder_of_the_model_or_of_its_real_path(moves, allowed, monkeypatch):
    save("m/m.onnx", FIXED, external=True, **WEIGHTS)
    Path("hub/blobs").mkdir(parents=True)
    Path("hub/blobs/.huggingface-shared-blobs").write_text("1\n")
    for source, target in moves.items():
        moved(source, target)
    for start, path in ((".", "m/m.onnx"), ("m", "m.onnx")):
        monkeypatch.chdir(start)
        if allowed:
            y = package.load(path)([0, 1])[0]
            numpy.testing.assert_allclose(y, WEIGHTS["table"][:2] @ WEIGHTS["w"], atol=1e-5)
        else:
            with pytest.raises(RuntimeError, match=r"weights\.bin is a link to .*, which leaves the model's folder"):
                package.load(path)
