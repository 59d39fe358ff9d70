"""The examples that use sessions, each on a tiny stand-in for its pretrained model."""

import itertools
import json
import runpy
from pathlib import Path

import numpy
import pytest
import torch
from numpy.testing import assert_allclose

import fusee
from fusee._load import Session
from onnx_models import normal, reference, save
from tiny_decoder import save_decoder

transformers = pytest.importorskip("transformers")


@pytest.fixture(autouse=True)
def untuned(monkeypatch):
    monkeypatch.setenv("FUSEE_EFFORT", "none")


def example(name):
    return runpy.run_path(Path(__file__).parents[2] / "examples" / name)


class Tokenizer:
    """A token is written as its number."""

    def __init__(self, keeps_replies):
        self.roles = ("user", "assistant") if keeps_replies else ("user",)

    def apply_chat_template(self, messages, **_):
        return [int(word) for each in messages if each["role"] in self.roles for word in each["content"].split()]

    def decode(self, tokens, **_):
        return "".join(f"{token} " for token in tokens)


def continuation(file, tokens, count):
    """ONNX Runtime's, with no cache."""
    tokens, empty = list(tokens), numpy.zeros((1, 2, 0, 16), "float32")
    for _ in range(count):
        ids = numpy.array([tokens])
        logits = reference(file, ids, numpy.ones_like(ids), numpy.arange(ids.size)[None], empty, empty)[0]
        tokens.append(int(logits[0, -1].argmax()))
    return tokens[-count:]


@pytest.mark.parametrize(("keeps_replies", "lengths"), [(True, [3, 1, 1, 3, 1, 1]), (False, [3, 1, 1, 5, 1, 1])])
def test_a_chat_reads_only_what_its_cache_lacks(tmp_path, capsys, monkeypatch, keeps_replies, lengths):
    file, tokenizer = save_decoder(tmp_path / "m.onnx"), Tokenizer(keeps_replies)
    first = continuation(file, [4, 9, 7], 3)
    *second, end = continuation(file, [4, 9, 7, *(first if keeps_replies else []), 30, 31], 3)
    assert end not in first + second
    config = {"eos_token_id": [end], "decoder": {"filename": "m.onnx"}}
    (tmp_path / "genai_config.json").write_text(json.dumps({"model": config}))
    read, call = [], Session.__call__
    monkeypatch.setattr(
        Session, "__call__", lambda self, *inputs: read.append(len(inputs[0][0])) or call(self, *inputs)
    )

    example("chat_onnx.py")["chat"](tmp_path, tokenizer, ["4 9 7", "30 31\n"], longest_reply=3)
    assert capsys.readouterr().out.splitlines() == [tokenizer.decode(first), tokenizer.decode(second)]
    assert read == lengths


def test_the_export_recipe_of_transformers_gives_the_logits_of_eager(tmp_path):
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(vocab_size=99, num_hidden_layers=2, initializer_range=0.3, **sizes)
    model, file = transformers.LlamaForCausalLM(config).eval(), tmp_path / "m.pt2"
    model.generation_config.use_cache = None  # As in a pretrained model that does not say.
    recipe = example("generate_pt2.py")
    recipe["export"](model, file)
    prompt = [5, 17, 80, 3, 41, 9, 66]
    tokens = prompt + list(itertools.islice(recipe["generate"](file, prompt), 6))
    with torch.no_grad():
        expected = model(torch.tensor([tokens]), use_cache=False).logits.numpy()
    assert tokens[7:] == expected[0, 6:-1].argmax(-1).tolist()

    loaded = fusee.load(file, dump=tmp_path / "dump")
    session = loaded.session()
    for start, end in itertools.pairwise([0, 5, 6, 7, 13]):
        (logits,) = session([tokens[start:end]], numpy.arange(start, end))
        assert_allclose(logits, expected[:, start:end], atol=1e-4)

    # Each cache is updated in place: one scatter takes it, and no other kernel does.
    names = [port.name for port in loaded.inputs]
    caches = [f"input{names.index(name)}," for name in session.state if "_cache_" in name]
    (plan,) = (tmp_path / "dump").glob("*_run.plan")
    steps = [line for line in plan.read_text().splitlines() if any(cache in line for cache in caches)]
    assert [step.partition("_")[0] for step in steps] == ["scatter"] * 4


# The probability follows the loudness, and the state lets it decay slowly. As in Silero VAD, no size has a name.
DETECTOR = """g (float[?, ?] input, float[2, ?, 128] state, int64 sr) => (float[?, 1] output, float[?, ?, ?] stateN) {
    size = Abs(input)  loudness = ReduceMax(size, one)  kept = Mul(state, decay)  stateN = Max(kept, loudness)
    means = ReduceMean <keepdims = 0> (stateN, zero)  output = ReduceMean(means, one) }"""


def test_the_voice_detector_carries_its_state(tmp_path, capsys):
    weights = {"zero": numpy.int64([0]), "one": numpy.int64([1]), "decay": numpy.float32(0.8)}
    samples = normal(20 * 512 - 100) / 100
    samples[5 * 512] = 1
    example("detect_voice.py")["detect"](save(tmp_path / "m.onnx", DETECTOR, **weights), samples)
    assert capsys.readouterr().out == "  0.16 s: speech starts\n  0.32 s: speech ends\n"
