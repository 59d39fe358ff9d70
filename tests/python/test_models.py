"""Published architectures, at small sizes, with no fallback."""

import pytest
import torch
from torch import nn

from backend_checks import fused
from fusee._backend import backend

transformers = pytest.importorskip("transformers")

TEXT = {"vocab_size": 99, "hidden_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 80}
MODELS = {
    "BertModel": TEXT,
    "GPT2LMHeadModel": {"vocab_size": 99, "n_embd": 48, "n_layer": 2, "n_head": 4, "use_cache": False},
    "LlamaForCausalLM": {**TEXT, "num_key_value_heads": 2, "use_cache": False},
    "ViTModel": {**TEXT, "image_size": 32, "patch_size": 8},
    "ResNetModel": {"embedding_size": 8, "hidden_sizes": [16, 40], "depths": [1, 2]},
    "MobileNetV2Model": {"depth_multiplier": 0.25, "image_size": 32},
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
