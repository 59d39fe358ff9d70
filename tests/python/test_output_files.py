"""Each file that Fusee writes replaces the old one at once, so a full disk keeps that."""

import json
import os
import resource
import subprocess
from pathlib import Path

import pytest

from backend_checks import FUSEE, fusee, run_python
from onnx_models import normal, save

LIMIT = 1000


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FUSEE_EFFORT", "none")
    monkeypatch.setenv("FUSEE_CACHE_MEGABYTES", "0")
    save("m.onnx", "g (float[8, 64] x) => (float[8, 64] y) { y = MatMul(x, w) }", w=normal(64, 64))
    Path("out").mkdir()


def fill_the_disk():
    resource.setrlimit(resource.RLIMIT_FSIZE, (LIMIT, LIMIT))


@pytest.mark.parametrize(
    ("file", "arguments"),
    [
        ("m.fusee", "compile m.onnx -o out/m.fusee"),
        ("m.html", "report m.onnx -o out/m.html"),
        ("y.npy", "run m.onnx --output out"),
        ("t.json", "run m.onnx --trace out/t.json"),
    ],
)
def test_a_command_keeps_the_old_file_if_the_new_one_does_not_fit(file, arguments):
    Path("out", file).write_text("old")
    result = subprocess.run([FUSEE, *arguments.split()], capture_output=True, text=True, preexec_fn=fill_the_disk)
    assert (result.returncode, f"cannot write out/{file}: File too large" in result.stderr) == (2, True)
    assert os.listdir("out") == [file]
    assert Path("out", file).read_text() == "old"


def test_python_keeps_the_old_report_and_a_whole_trace():
    Path("out/m.html").write_text("old")
    program = f"""
        import os, resource, shutil, fusee
        fusee.load("m.onnx")
        model = fusee.load("varying.onnx", trace="out/t.json")
        model([1.0] * 20)
        shutil.copy("out/t.json", "whole.json")
        for limit, write in (
            (os.path.getsize("out/t.json") + 100, lambda: model([1.0])),
            ({LIMIT}, lambda: fusee.reports()[0].save("out/m.html")),
        ):
            resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
            try:
                write()
            except (OSError, RuntimeError) as error:
                print(error)
    """
    text = """g (float[n] x) => (float[?] y) {
        a = Constant <value_ints = [0]> ()  b = Constant <value_ints = [9]> ()  y = Slice(x, a, b) }"""
    save("varying.onnx", text)
    assert run_python(program).count("File too large") == 2
    assert sorted(os.listdir("out")) == ["m.html", "t.json"]
    assert Path("out/m.html").read_text() == "old"
    assert json.loads(Path("out/t.json").read_text()) == json.loads(Path("whole.json").read_text())


def test_the_standard_output_is_written_to_and_not_replaced():
    assert "</html>" in fusee("report", "m.onnx", "-o", "/dev/stdout").stdout
    Path("log").write_text("earlier\n")
    with open("log", "a") as log:
        subprocess.run([FUSEE, "report", "m.onnx", "-o", "/dev/stdout"], stdout=log, check=True)
    text = Path("log").read_text()
    assert text.startswith("earlier\n")
    assert "</html>" in text
    assert "wrote" in text
