"""Model files, from fusee.load and from the command: loading, shipping and refusing them."""

import multiprocessing
import platform
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy
import onnx
import pytest

import fusee as package
from backend_checks import fusee, run_python
from onnx_models import check, normal, reference, save

MLP = """g (float[n, 64] x, float[64] shift) => (float[n, 64] y, int64[n] best) {
    a = MatMul(x, w)  b = Tanh(a)  y = Add(b, shift)  best = ArgMax <axis = 1, keepdims = 0> (y) }"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FUSEE_EFFORT", "none")
    Path("m").mkdir()
    save("m/mlp.onnx", MLP, external=True, w=normal(64, 64) / 8)


def test_load_needs_no_torch():
    program = """
        import sys, numpy, fusee
        y, best = fusee.load("m/mlp.onnx")(numpy.zeros((3, 64), "float32"), shift=list(range(64)))
        print(best, "torch" in sys.modules)
    """
    assert run_python(program) == "[63 63 63] False\n"


def test_a_daemon_thread_may_be_in_a_call_at_exit():
    program = """
        import threading, time, numpy, fusee
        model, x = fusee.load("m/mlp.onnx", threads=1), numpy.zeros((500, 64), "float32")
        model(x, x[0])
        threading.Thread(target=lambda: [model(x, x[0]) and None for _ in iter(int, 1)], daemon=True).start()
        time.sleep(0.1)
        print("done")
    """
    assert run_python(program) == "done\n"


def test_arrays_of_any_layout_are_taken_and_mistakes_are_named():
    model = package.load(Path("m/mlp.onnx"))
    x, shift = normal(64, 5).T, normal(64)
    numpy.testing.assert_array_equal(model(x, shift.astype(">f4"))[0], model(shift=shift, x=x.copy())[0])
    with pytest.raises(TypeError, match="x must be float32, not float64"):
        model(x.astype("float64"), shift)
    with pytest.raises(TypeError, match="no input z; the model's inputs are x, shift"):
        model(x, z=shift)
    with pytest.raises(TypeError, match="missing: shift"):
        model(x)
    with pytest.raises(RuntimeError, match=r"x must have the shape \[n, 64\], not \[64, 5\]"):
        model(x.T, shift)


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
@pytest.mark.parametrize("file", ["m/mlp.onnx", "mlp.fusee"])
def test_threads_and_forked_workers_share_a_model(file):
    fusee("compile", "m/mlp.onnx", "-o", "mlp.fusee")
    model = package.load(file, threads=2)
    calls = [(normal(200 + i, 64), normal(64)) for i in range(8)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda inputs: model(*inputs), calls * 10))
    for inputs, result in zip(calls * 10, results, strict=True):
        numpy.testing.assert_array_equal(result[0], model(*inputs)[0])
    check(model, "m/mlp.onnx", *calls[0])

    worker = multiprocessing.get_context("fork").Process(
        target=lambda: numpy.testing.assert_array_equal(model(*calls[0])[0], results[0][0])
    )
    worker.start()
    worker.join(60)
    assert worker.exitcode == 0


@pytest.mark.parametrize("beside", ["numpy", "torch"])
@pytest.mark.parametrize("file", ["big.onnx", "big.fusee"])
def test_workers_forked_after_a_threaded_call_run_threaded_and_share_the_weights(file, beside):
    weights = normal(2048, 4096) / 64
    save("big.onnx", "g (float[64, 2048] x) => (float[64, 4096] y) { y = MatMul(x, w) }", w=weights)
    fusee("compile", "big.onnx", "-o", "big.fusee")
    program = f"""
        import os, re, numpy, fusee, {beside}
        from pathlib import Path

        def own_bytes():
            text = Path("/proc/self/smaps_rollup").read_text()
            return 1024 * sum(map(int, re.findall(r"^Private_\\w+: +(\\d+)", text, re.MULTILINE)))

        model, x = fusee.load("{file}", threads=3), numpy.ones((64, 2048), "float32")
        (expected,) = model(x)
        for worker in range(2):
            if os.fork() == 0:
                before = own_bytes()
                same = all((model(x)[0] == expected).all() for call in range(3))
                print(same, len(os.listdir("/proc/self/task")), own_bytes() - before, flush=True)
                os._exit(0)
            os.wait()
    """
    workers = [line.split() for line in run_python(program).splitlines()]
    assert [(same, threads) for same, threads, _ in workers] == [("True", "3")] * 2
    assert all(int(gained) < weights.nbytes / 2 for _, _, gained in workers)


def test_every_command_takes_every_format():
    x, shift = normal(3, 64), normal(64)
    numpy.save("x.npy", x)
    onnx.save_tensor(onnx.numpy_helper.from_array(shift), "shift.pb")
    expected = reference("m/mlp.onnx", x, shift)[0]
    assert "code     " in fusee("compile", "m/mlp.onnx", "-o", "mlp.fusee", "--shape", "x=3x64").stdout
    for file in ("m/mlp.onnx", "mlp.fusee"):
        assert "latency" in fusee("run", file).stdout
        fusee("run", file, "--input", "x=x.npy", "--input", "shift=shift.pb", "--output", "out")
        numpy.testing.assert_allclose(numpy.load("out/y.npy"), expected, atol=1e-5)
        assert "Tanh" in fusee("kernels", file, "--shape", "x=8x64").stdout


def test_a_compiled_file_stands_alone_and_picks_its_code():
    inputs = normal(5, 64), normal(64)
    expected = package.load("m/mlp.onnx", isa="baseline" if platform.machine() == "x86_64" else "neon")(*inputs)
    fusee("compile", "m/mlp.onnx", "-o", "two.fusee", "--isa", "neon", "--isa", "baseline", "--dump", "dump")
    assert any(Path("dump", "neon" if platform.machine() == "x86_64" else "baseline", "kernels").glob("*.s"))
    fusee("compile", "m/mlp.onnx", "-o", "far.fusee", "--isa", "neon" if platform.machine() == "x86_64" else "avx2")
    Path("m/weights.bin").unlink()
    numpy.testing.assert_array_equal(package.load("two.fusee")(*inputs)[0], expected[0])
    assert Path("two.fusee").stat().st_size < Path("far.fusee").stat().st_size + 64 * 64 * 4
    assert "which this CPU lacks; compile it with --isa" in fusee("run", "far.fusee", code=2).stderr


def test_weights_of_over_two_gigabytes_are_read_and_their_holes_take_no_memory():
    rows, last = 2**27 + 8, normal(4)
    with open("m/large.bin", "wb") as file:  # All but its end is a hole.
        file.seek(16 * (rows - 1))
        file.write(last.tobytes())
    model = onnx.load(save("m/large.onnx", "g (int64[n] i) => (float[n, 4] y) { y = Gather(table, i) }"))
    table = model.graph.initializer.add(name="table", data_type=1, dims=[rows, 4], data_location="EXTERNAL")
    table.external_data.add(key="location", value="large.bin")
    Path("m/large.onnx").write_bytes(model.SerializeToString())
    run_python(f"""
        import fusee
        assert fusee.load("m/large.onnx")([-1, 5])[0].tolist() == {[last.tolist(), [0.0] * 4]}
        assert int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) < 500_000
    """)


def test_a_damaged_compiled_file_is_refused():
    fusee("compile", "m/mlp.onnx", "-o", "mlp.fusee")
    whole = Path("mlp.fusee").read_bytes()

    def cause(content, *flags):
        Path("bad.fusee").write_bytes(content)
        return fusee("run", "bad.fusee", *flags, code=2).stderr

    def flipped(place):
        return whole[:place] + bytes([whole[place] ^ 2]) + whole[place + 1 :]

    assert "cut short" in cause(whole[:-1])
    assert "cut short" in cause(whole[:4])
    for version in (0, 4):
        assert f"version {version} of the .fusee format" in cause(whole[:8] + bytes([version]) + whole[9:])
    assert "code and plan do not match" in cause(flipped(300))
    for flags in ([], ["--map-weights", "on"]):
        assert "weights do not match" in cause(flipped(len(whole) - 9), *flags)
    fusee("run", "bad.fusee", "--check-weights", "off")


def test_compile_states_what_it_assumed_and_refuses_a_model_that_needs_values():
    save("cut.onnx", "g (float[n] x) => (float[?] y) { y = Slice(x, a, b) }", a=numpy.int64([0]), b=numpy.int64([9]))
    assert "n must be at least 9" in fusee("compile", "cut.onnx", "-o", "cut.fusee", "--shape", "x=20").stdout
    with pytest.raises(RuntimeError, match="with n = 4: the model was compiled for 9 <= n"):
        package.load("cut.fusee")(normal(4))
    save("where.onnx", "g (float[3, 2] x, int64[1] axes) => (float[?, ?] y) { y = ReduceSum(x, axes) }")
    assert "values of the input 'axes'" in fusee("compile", "where.onnx", "-o", "w.fusee", code=2).stderr
    assert not Path("w.fusee").exists()


def moved_data(location):
    model = onnx.load("m/mlp.onnx", load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location
    return model.SerializeToString()


def text_model(text, **keywords):
    return Path(save("t.onnx", text, **keywords)).read_bytes()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda: b"", "is empty"),
        (lambda: Path("m/mlp.onnx").read_bytes()[:99], "cut short"),
        (lambda: b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS pointer"),
        (lambda: moved_data("none.bin"), "none.bin is missing"),
        (lambda: moved_data("../m/weights.bin"), "leaves the model's folder"),
        (lambda: moved_data(str(Path("m/weights.bin").resolve())), "leaves the model's folder"),
        (lambda: moved_data("mlp.onnx"), "mlp.onnx is cut short"),
        (
            lambda: text_model("g (string[1] x) => (float[1] y) { a = Foo(x)  y = local.Bar(a) }"),
            "does not support: Foo, local.Bar, the element type string",
        ),
        (lambda: text_model("g (float[1] x) => (float[1] y) { y = Relu(x) }", opset=99), "opset 99"),
        (lambda: text_model(f"g (float[{'1, ' * 30}1] x) => (float y) {{ y = Relu(x) }}"), "the limit is 24"),
        (
            lambda: text_model(
                'g (float[1] x) => (float[1] y) { y = local.F(x) } <domain: "local"> F (a) => (b) { b = local.F(a) }'
            ),
            "calls itself",
        ),
    ],
)
def test_a_bad_model_is_refused_with_its_cause(content, cause):
    Path("m/bad.onnx").write_bytes(content())
    assert cause in fusee("run", "m/bad.onnx", code=2).stderr


def test_no_change_of_one_byte_faults():
    fine = text_model(MLP, w=numpy.ones((64, 1), "float32"))
    random = numpy.random.default_rng(0)
    outcomes = set()
    for place in range(len(fine)):
        Path("bad.onnx").write_bytes(fine[:place] + random.bytes(1) + fine[place + 1 :])
        try:
            package.load("bad.onnx")(normal(2, 64), normal(64))
            outcomes.add("ran")
        except (RuntimeError, TypeError, UnicodeDecodeError) as error:
            outcomes.add("faulted" if "a fault in Fusee" in str(error) else "refused")
    assert outcomes == {"ran", "refused"}
