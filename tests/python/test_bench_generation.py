"""`fusee bench` on decoders: the tests `prompt` and `reply`."""

import json
import shlex
import statistics
from pathlib import Path

import numpy
import pytest
import torch

from backend_checks import fusee
from onnx_models import save
from tiny_decoder import POSITIONS, save_decoder

QUICK = ["--engine=fusee:effort=none", "--repeat=4"]


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*arguments, code=0):
    return fusee("bench", "run", *arguments, code=code)


def records():
    return [json.loads(line) for line in Path("output/results.jsonl").read_text().splitlines()]


def test_an_onnx_decoder_is_timed_and_verified():
    flags = [save_decoder("m.onnx"), *QUICK, "--engine=onnxruntime", "--prompt-tokens=9", "--reply-tokens=5"]
    printed = run(*flags, "--batch-size=2", "--iterations-per-run=2").stdout
    assert printed.count(" tokens/s") == 4
    assert "m.onnx, onnxruntime, reply of 5 after 9, batch 2: " in printed
    for record, (test, reply, tokens) in zip(
        records(), [("prompt", None, 18)] * 2 + [("reply", 5, 10)] * 2, strict=True
    ):
        experiment, metrics = record["experiment"], record["metrics"]
        assert (experiment["test"], experiment["prompt_tokens"], experiment["reply_tokens"]) == (test, 9, reply)
        assert (record["verification_code"], record["verification"]["reference"]) == ("PASS", "onnxruntime")
        assert record["verification"]["error"] < 1e-5
        assert metrics["tokens_per_second"] == pytest.approx(tokens / statistics.median(metrics["per_iter_time"][1:]))
    assert "Skipping 4 experiments" in run(*flags, "--batch-size=2").stdout
    assert ": reply</title>" in fusee("bench", "report", "output/results.jsonl", "--test=reply", "--format=html").stdout


@pytest.mark.parametrize(("quantised", "verdict"), [(False, "FAIL"), (True, "PASS")])
def test_only_quantised_weights_widen_the_tolerance(quantised, verdict):
    # The sine turns a difference in the last bit of the tanh into one of a few percent.
    text = """g (int64[1, n] ids, float[1, p, 64] past) => (float[1, n, 64] logits, float[1, t, 64] present) {
        rows = Gather(table, ids)  x = Cast <to = 1> (rows)  present = Concat <axis = 1> (past, x)
        small = Div(x, scale)  y = Tanh(small)  angle = Mul(y, gain)  noise = Sin(angle)  logits = Add(x, noise) }"""
    table = numpy.random.default_rng(0).integers(-99, 99, (64, 64)).astype("int8" if quantised else "float32")
    file = save("m.onnx", text, table=table, scale=numpy.float32(99), gain=numpy.float32(1e7))
    run(file, *QUICK, "--test=prompt", code=int(not quantised))
    assert records()[0]["verification_code"] == verdict


def test_every_reply_starts_after_the_prompt_and_has_its_length():
    fusee("compile", save_decoder("m.onnx"), "-o", "m.fusee", "--effort=none")
    run(
        "m.fusee",
        *QUICK,
        "--test=reply",
        f"--prompt-tokens={POSITIONS - 3}",
        "--reply-tokens=3",
        "--reply-tokens=4",
        code=1,
    )
    fits, too_long = records()
    assert (fits["verification_code"], len(fits["metrics"]["total_time"])) == ("VERIFIER_SKIPPED", 4)
    assert f"index {POSITIONS} is out of bounds" in too_long["metrics"]["error"]


def test_each_length_has_its_own_baseline():
    def record(engine, length, seconds):
        experiment = {"dynamo": engine, "test": "prompt", "prompt_tokens": length}
        fields = {"experiment": experiment, "metrics": {"total_time": [seconds] * 5}, "timestamp": 1}
        return json.dumps({"model": {"model_name": "m"}} | fields) + "\n"

    Path("r.jsonl").write_text(record("a", 8, 1) + record("b", 8, 1) + record("a", 64, 8) + record("b", 64, 2))
    table = fusee("bench", "report", "r.jsonl", "--test=prompt", "--format=csv").stdout
    assert table.splitlines()[1].split(",")[1::2] == ["1.0", "2.0"]


class Accumulator(torch.nn.Module):
    """Its logits depend on every token so far, and would show any that an earlier sample had left."""

    def __init__(self):
        super().__init__()
        self.table = torch.nn.Embedding(11, 11)
        self.register_buffer("cache", torch.zeros(1, 8, 11), persistent=False)

    def forward(self, input_ids, cache_position):
        self.cache.index_add_(1, cache_position, self.table(input_ids))
        return self.cache.sum(1, keepdim=True)


def test_an_exported_decoder_that_takes_one_token_is_verified_against_eager():
    inputs = {"input_ids": torch.tensor([[1]]), "cache_position": torch.tensor([0])}
    torch.export.save(torch.export.export(Accumulator().requires_grad_(False), (), inputs), "m.pt2")
    run("m.pt2", *QUICK, "--test=reply", "--prompt-tokens=5", "--reply-tokens=3")
    (record,) = records()
    assert record["verification"]["reference"] == "eager"
    assert record["verification"]["error"] < 1e-5


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("g (int64[1, n] x) => (int64[1, n] y) { y = Neg(x) }", "generation needs a cache"),
        (
            "g (float[2] x, float[2] past) => (float[2] y, float[2] present) { y = Neg(x) present = Add(x, past) }",
            "the input x is none of these",
        ),
    ],
)
def test_a_model_that_is_no_decoder_is_explained(text, cause):
    assert cause in run(save("m.onnx", text), *QUICK, "--test=prompt", code=1).stdout


def test_lengths_multiply_only_the_tests_that_have_them():
    lengths = ["--prompt-tokens=8", "--prompt-tokens=16", "--reply-tokens=2", "--reply-tokens=4"]
    tests = ["--test=eval", "--test=prompt", "--test=reply"]
    lines = run("m.onnx", "m.py:build", *QUICK, "--engine=inductor", *lengths, *tests, "--dry-run").stdout.splitlines()
    commands = [shlex.split(line) for line in lines if line.endswith(" m.onnx")]
    assert len(commands) == 1 + 2 + 4
    assert {"--test=reply", "--prompt-tokens=16", "--reply-tokens=4"} <= set(commands[-1])
    assert any("generation needs a model file" in line for line in lines)
    assert any("timed only with fusee, onnxruntime and eager" in line for line in lines)
    assert "need --test prompt" in run("m.onnx", "--test=eval", "--reply-tokens=4", code=2).stderr
