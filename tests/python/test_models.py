"""Published architectures, at small sizes, with no fallback."""

import pytest
import torch
from torch import nn
from torch.nn import functional

import fusee
from backend_checks import fused, fusee_warnings
from fusee._backend.entry_point import backend

transformers = pytest.importorskip("transformers")

TEXT = {"vocab_size": 99, "hidden_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 80}
MODELS = {
    "BertModel": TEXT,
    "GPT2LMHeadModel": {"vocab_size": 99, "n_embd": 48, "n_layer": 2, "n_head": 4, "use_cache": False},
    "LlamaForCausalLM": {**TEXT, "num_key_value_heads": 2, "use_cache": False},
    "ViTModel": {**TEXT, "image_size": 32, "patch_size": 8},
    "ResNetModel": {"embedding_size": 8, "hidden_sizes": [16, 40], "depths": [1, 2]},
    "MobileNetV2Model": {"depth_multiplier": 0.25, "image_size": 32},
    "DistilBertModel": {"vocab_size": 99, "dim": 48, "n_layers": 2, "n_heads": 4, "hidden_dim": 80},
    "ConvNextModel": {"num_stages": 2, "hidden_sizes": [12, 24], "depths": [1, 2], "layer_scale_init_value": 0.5},
}


@pytest.fixture(autouse=True)
def no_grad():
    with torch.no_grad():
        yield


def build(name):
    model_class = getattr(transformers, name)
    model = model_class(model_class.config_class(**MODELS[name])).eval()
    # With the default weights and statistics a CNN's activations vanish, and any answer would pass.
    for module in model.modules():
        if isinstance(module, nn.Conv2d):
            nn.init.kaiming_normal_(module.weight)
        elif isinstance(module, nn.BatchNorm2d):
            module.running_mean.normal_(0, 0.1)
            module.running_var.uniform_(1, 2)
    return model


def assert_near(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-4 * float(expected.abs().max()))
    assert actual.stride() == expected.stride()


def padded(batch, length):
    """Tokens, and a mask that keeps at least the first of each row."""
    return torch.randint(1, 99, (batch, length)), (torch.arange(length) <= torch.randint(99, (batch, 1)) % 9).long()


@pytest.mark.parametrize("freeze", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_model(name, freeze):
    model = build(name)
    inputs = (torch.randn(2, 3, 32, 32),) if model.main_input_name == "pixel_values" else padded(2, 11)
    keywords = dict(zip((model.main_input_name, "attention_mask"), inputs, strict=False))
    assert_near(fused(model, freeze=freeze)(**keywords)[0], model(**keywords)[0])


@pytest.mark.parametrize("name", MODELS)
def test_model_through_jit(name, graphs):
    model = build(name)
    jitted = fusee.jit(model, freeze=True, fallback="error", effort="none")
    with fusee_warnings() as messages:
        for batch, length in [(2, 11), (2, 11), (3, 13), (5, 17), (5, 17)]:
            inputs = (
                (torch.randn(batch, 3, 32, 32),) if model.main_input_name == "pixel_values" else padded(batch, length)
            )
            keywords = dict(zip((model.main_input_name, "attention_mask"), inputs, strict=False))
            actual, expected = jitted(**keywords), model(**keywords)
            assert (type(actual), actual.keys()) == (type(expected), expected.keys())
            assert_near(actual[0], expected[0])
    assert not messages
    assert len(graphs) == 2


def test_jit_returns_a_cache_and_hands_on_a_call_that_takes_one():
    model, prompt = build("GPT2LMHeadModel"), padded(1, 5)[0]
    jitted = fusee.jit(model, effort="none")
    with fusee_warnings() as messages:
        jitted(prompt.flip(1), use_cache=True)
        caches = [call(prompt, use_cache=True).past_key_values for call in (jitted, model)]
    assert not messages
    assert_near(*(cache.layers[1].keys for cache in caches))
    with pytest.warns(UserWarning, match="makes a tensor inside its arguments longer"):
        actual = jitted.generate(prompt, max_new_tokens=2, use_cache=True)
    assert actual.equal(model.generate(prompt, max_new_tokens=2, use_cache=True))


@pytest.mark.parametrize("freeze", [False, True])
def test_an_encoder_compiled_once_is_right_at_every_size(freeze, graphs):
    model = build("BertModel")

    def encode(tokens, mask):
        return model(input_ids=tokens, attention_mask=mask).last_hidden_state

    example = padded(3, 11)
    for tensor in example:
        torch._dynamo.mark_dynamic(tensor, (0, 1))
    passed = []

    def recording_arguments(module, example_inputs):
        passed.extend(example_inputs)
        return backend(module, example_inputs, options={"freeze": freeze, "fallback": "error"})

    torch.compile(encode, backend=recording_arguments, fullgraph=True)(*example)
    ((function, _),) = graphs

    # Dynamo would compile again for a size of 0 or 1, so this calls the graph beneath its guards.
    for batch, length in ((5, 40), (2, 2), (1, 17), (4, 1), (1, 1), (0, 7), (3, 0), (0, 0)):
        inputs = padded(batch, length)
        tensors = {id(old): new for old, new in zip(example, inputs, strict=True)}
        sizes = {3: batch, 11: length}
        (actual,) = function(
            [sizes[a.node.hint] if isinstance(a, torch.SymInt) else tensors.get(id(a), a) for a in passed]
        )
        assert actual.shape == (batch, length, 48)
        if actual.numel():
            assert_near(actual, encode(*inputs))


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.GroupNorm(2, 8), nn.SiLU())
        self.middle = nn.Sequential(nn.MaxPool2d(2), nn.Conv2d(8, 12, 3, padding=1), nn.ReLU())
        self.up = nn.ConvTranspose2d(12, 8, 2, stride=2)
        self.head = nn.Conv2d(28, 2, 1)

    def forward(self, x):
        fine = self.down(x)
        coarse = self.middle(fine)
        resized = functional.interpolate(coarse, scale_factor=2, mode="bilinear")
        return (self.head(torch.cat([fine, self.up(coarse), resized], 1)),)


def t5():
    config = transformers.T5Config(vocab_size=99, d_model=32, d_kv=8, d_ff=48, num_layers=1, num_heads=4)
    inputs = {"input_ids": padded(2, 11)[0], "decoder_input_ids": padded(2, 5)[0], "use_cache": False}
    return transformers.T5ForConditionalGeneration(config), inputs


SEQUENCE_TO_SEQUENCE = {"d_model": 32} | {
    f"{side}_{name}": size
    for side in ("encoder", "decoder")
    for name, size in {"layers": 1, "attention_heads": 4, "ffn_dim": 48}.items()
}


def whisper():
    sizes = {"vocab_size": 99, "pad_token_id": 0, "num_mel_bins": 10, "max_source_positions": 12}
    inputs = {"input_features": torch.randn(2, 10, 24), "decoder_input_ids": padded(2, 5)[0], "use_cache": False}
    return transformers.WhisperModel(transformers.WhisperConfig(**sizes, **SEQUENCE_TO_SEQUENCE)), inputs


def detr():
    backbone = transformers.ResNetConfig(**MODELS["ResNetModel"], out_features=["stage2"])
    config = transformers.DetrConfig(backbone_config=backbone, num_queries=5, **SEQUENCE_TO_SEQUENCE)
    return transformers.DetrModel(config), {"pixel_values": torch.randn(2, 3, 32, 40)}


def u_net():
    return UNet(), {"x": torch.randn(2, 3, 12, 16)}


@pytest.mark.parametrize("make", [t5, whisper, detr, u_net])
def test_results_and_gradients(make):
    model, inputs = make()
    weights = [weight for weight in model.eval().parameters() if weight.requires_grad]

    def run(call):
        with torch.enable_grad():
            y = call(**inputs)[0]
        seed = torch.randn(y.shape, generator=torch.Generator().manual_seed(0))
        gradients = torch.autograd.grad(y, weights, seed, materialize_grads=True)
        return y.detach(), torch.cat([gradient.flatten() for gradient in gradients])

    for actual, expected in zip(run(fused(model, effort="none")), run(model), strict=True):
        assert_near(actual, expected)


@torch._dynamo.config.patch(allow_rnn=True)
def test_an_lstm():
    model, x = nn.LSTM(6, 10, num_layers=2, bidirectional=True).eval(), torch.randn(5, 3, 6)
    torch.testing.assert_close(fused(model)(x), model(x))
    with torch.enable_grad():
        actual, expected = (torch.autograd.grad(f(x)[0].sum(), [*model.parameters()]) for f in (fused(model), model))
    torch.testing.assert_close(actual, expected)
    assert torch.backends.mkldnn.enabled


@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_generating_text_takes_at_most_three_compiles(cache, graphs):
    model, prompt = build("GPT2LMHeadModel"), padded(1, 5)[0]
    settings = {"max_new_tokens": 12, "use_cache": True, "cache_implementation": cache, "do_sample": False}
    settings |= {"output_logits": True, "return_dict_in_generate": True, "disable_compile": True}
    expected = model.generate(prompt, **settings)
    model.forward = fused(model.forward, effort="none")
    actual = model.generate(prompt, **settings)
    assert actual.sequences.equal(expected.sequences)
    assert_near(torch.cat(actual.logits), torch.cat(expected.logits))
    assert 1 <= len(graphs) <= 3
