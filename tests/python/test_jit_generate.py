"""transformers' generate() on a jitted model gives eager's tokens and logits. With a static cache it is replayed."""

import copy
import runpy
from pathlib import Path

import pytest
import torch

import fusee
from backend_checks import fusee_warnings
from fusee._backend import by_tracing
from jit_checks import count_recordings

transformers = pytest.importorskip("transformers")

TOKENS = {"vocab_size": 99, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
SIZES = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
DECODERS = {
    "Llama": {},
    "Qwen2": {},
    "Phi3": {},
    "Gemma": {"head_dim": 8},
    "Mistral": {"sliding_window": 10},
    "Gemma2": {"head_dim": 8, "sliding_window": 10},  # Only every other layer slides.
}
REPLY = 9


@pytest.fixture(autouse=True)
def native_and_untuned(monkeypatch):
    monkeypatch.setenv("FUSEE_EFFORT", "none")
    monkeypatch.setenv("FUSEE_FALLBACK", "error")


@pytest.fixture
def replays_only(monkeypatch):
    """Nothing is handed over, and nothing waits for AOTAutograd."""
    monkeypatch.setattr(by_tracing, "trace_for_inference", lambda *_: pytest.fail("AOTAutograd was needed"))
    with fusee_warnings() as messages:
        yield
    assert not messages


def decoder(name, **changes):
    config = getattr(transformers, f"{name}Config")(
        **TOKENS, **SIZES, num_key_value_heads=2, **DECODERS[name] | changes
    )
    return getattr(transformers, f"{name}ForCausalLM")(config).eval()


def t5():
    sizes = {"d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 2, "num_heads": 4}
    config = transformers.T5Config(vocab_size=99, decoder_start_token_id=0, **sizes)
    return transformers.T5ForConditionalGeneration(config).eval()


def whisper():
    each = {"layers": 2, "attention_heads": 4, "ffn_dim": 48}
    sizes = {f"{part}_{name}": size for part in ("encoder", "decoder") for name, size in each.items()}
    tokens = {**TOKENS, "decoder_start_token_id": 1, "begin_suppress_tokens": None}
    config = transformers.WhisperConfig(num_mel_bins=8, d_model=32, max_source_positions=10, **sizes, **tokens)
    return transformers.WhisperForConditionalGeneration(config).eval()


def prompt(length, batch=1):
    """All rows but the first are padded."""
    ids, mask = torch.randint(3, 99, (batch, length)), torch.ones(batch, length, dtype=torch.int64)
    mask[1:, :2] = 0
    return {"input_ids": ids * mask, "attention_mask": mask}


class Generator:
    def __init__(self, model, cache="static"):
        model.generation_config.cache_implementation = cache
        self.eager, self.jitted = copy.deepcopy(model), fusee.jit(model, freeze=True)
        self._jitted_call = self.jitted.__call__.__self__
        self.recordings = count_recordings(self._jitted_call)

    def python_runs(self, inputs, tolerance=1e-5, **options):
        """Compares a reply with eager's, and returns the number of its steps that were not replayed."""
        options |= {"min_new_tokens": REPLY, "max_new_tokens": REPLY, "do_sample": False}
        options |= {"return_dict_in_generate": True, "output_logits": True}
        misses, runner = [], self._jitted_call._runner
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(self._jitted_call, "_runner", lambda *call: misses.append(1) or runner(*call))
            actual = self.jitted.generate(**inputs, **options)
        expected = self.eager.generate(**inputs, **options)
        assert torch.equal(actual.sequences, expected.sequences)
        torch.testing.assert_close(actual.logits, expected.logits, atol=tolerance, rtol=tolerance)
        return len(misses)


@pytest.mark.usefixtures("replays_only")
@pytest.mark.parametrize("name", DECODERS)
def test_a_decoder_is_replayed(name):
    generator = Generator(decoder(name))
    # The prompt and the first step are recorded, and so is the first step past a window. Any of them may be recorded
    # twice, if it fills a cache of transformers' own.
    assert generator.python_runs(prompt(5)) <= 4
    generator.python_runs(prompt(5))
    assert generator.python_runs(prompt(5)) == 0


@pytest.mark.usefixtures("replays_only")
@pytest.mark.parametrize("name", ["Llama", "Mistral"])
def test_a_padded_batch(name):
    generator = Generator(decoder(name))
    assert [generator.python_runs(prompt(6, batch=3)) for _ in range(3)][-1] == 0


@pytest.mark.usefixtures("replays_only")
def test_a_prompt_that_is_longer_than_the_window():
    generator = Generator(decoder("Mistral"))
    assert [generator.python_runs(prompt(13)) for _ in range(3)][-1] == 0


@pytest.mark.usefixtures("replays_only")
def test_beam_search():
    generator = Generator(decoder("Llama"))
    assert [generator.python_runs(prompt(5), num_beams=2) for _ in range(3)][-1] == 0


@pytest.mark.usefixtures("replays_only")
def test_prompts_of_other_lengths_wait_for_one_compile_at_most(graphs):
    generator = Generator(decoder("Llama"))
    for _ in range(2):
        generator.python_runs(prompt(8))
    recordings = len(generator.recordings)
    assert [generator.python_runs(prompt(length)) for length in (5, 7, 3)] == [1, 1, 1]
    assert (len(generator.recordings), len(graphs)) == (recordings, 2)
    # Each of these needs a larger cache.
    assert [generator.python_runs(prompt(length)) for length in (11, 15, 20)] == [2, 2, 2]
    assert len(graphs) == 3
    assert [generator.python_runs(prompt(20)) for _ in range(2)] == [1, 0]


@pytest.mark.usefixtures("replays_only")
def test_a_cache_is_updated_in_place_and_can_be_reset(graphs):
    generator = Generator(model := decoder("Llama"), cache=None)
    ours, theirs = (transformers.StaticCache(model.config, max_cache_len=16) for _ in range(2))
    addresses = set()
    for _ in range(3):
        inputs = {**prompt(5), "min_new_tokens": REPLY, "max_new_tokens": REPLY}
        for each, cache in ((generator.jitted, ours), (generator.eager, theirs)):
            cache.reset()
            each.generate(**inputs, past_key_values=cache)
        addresses.add(tuple(x.data_ptr() for layer in ours.layers for x in (layer.keys, layer.values)))
        for actual, expected in zip(ours.layers, theirs.layers, strict=True):
            torch.testing.assert_close((actual.keys, actual.values), (expected.keys, expected.values))
            assert actual.get_seq_length() == expected.get_seq_length()
    assert len(addresses) == 1
    assert len(generator.recordings) <= 4
    assert sum(report.copies.total() for report in fusee.reports()[-len(graphs) :]) < ours.layers[0].keys.nbytes


@pytest.mark.usefixtures("replays_only")
def test_bfloat16():
    model = decoder("Llama").bfloat16()
    with torch.no_grad():
        model.lm_head.weight.copy_(model.model.embed_tokens.weight * 8)  # So that no two logits are nearly tied.
    generator = Generator(model)
    assert [generator.python_runs(prompt(5), tolerance=0.05) for _ in range(3)][-1] == 0


@pytest.mark.usefixtures("replays_only")
@pytest.mark.parametrize(
    ("make", "inputs"),
    [(t5, lambda: prompt(6, batch=2)), (whisper, lambda: {"input_features": torch.randn(2, 8, 20)})],
)
def test_an_encoder_and_a_decoder_are_replayed(make, inputs):
    generator = Generator(make())
    encoder_recordings = count_recordings(generator.jitted.get_encoder().__call__.__self__)
    assert [generator.python_runs(inputs()) for _ in range(3)][-1] == 0
    assert len(encoder_recordings) in (1, 2)


def test_a_growing_cache_is_handed_over(monkeypatch):
    monkeypatch.setattr(torch, "compile", lambda function, **_: function)  # Other tests cover what Dynamo makes of it.
    generator = Generator(decoder("Llama"), cache="dynamic")
    with pytest.warns(UserWarning, match="through torch.compile.*makes a tensor inside its arguments longer"):
        for length in (5, 5, 7):
            generator.python_runs(prompt(length))
    assert len(generator.recordings) <= 4


@pytest.mark.usefixtures("replays_only")
def test_the_example_streams_the_reply_of_eager(capsys):
    class Tokenizer:
        def apply_chat_template(self, messages, **_):
            return {"input_ids": torch.tensor([[3 + ord(letter) % 90 for letter in messages[0]["content"]]])}

        def decode(self, tokens, **_):
            return "".join(f"{token} " for token in tokens)

    model, tokenizer = decoder("Llama"), Tokenizer()
    inputs = tokenizer.apply_chat_template([{"content": "Why?"}])
    expected = tokenizer.decode(model.generate(**inputs, max_new_tokens=REPLY)[0, 4:].tolist())
    example = runpy.run_path(Path(__file__).parents[2] / "examples/generate_with_jit.py")
    example["chat"](model, tokenizer, ["Why?"] * 2, REPLY)
    assert capsys.readouterr().out == f"> Why?\n{expected}\n" * 2
