"""The models of `fusee bench run --suite-name`: published architectures, with seeded weights and no download."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

Built = tuple[nn.Module, torch.Tensor]


class _Wrapper(nn.Module):
    """Takes one tensor and returns one, a signature that every engine supports."""

    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, x: torch.Tensor) -> Any:
        return self.inner(x)[0]


def _transformers(architecture: str, shape: tuple[int, ...], **settings: object) -> Built:
    import transformers

    model_class = getattr(transformers, architecture)
    model = model_class(model_class.config_class(**settings))
    # With the usual initial values a deep CNN gives nearly zero, and a wrong result could hide in that.
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight)
        if isinstance(layer, nn.BatchNorm2d) and layer.running_var is not None:
            layer.running_var.uniform_(1, 2)
    return _Wrapper(model), torch.randn(shape) if len(shape) == 4 else torch.randint(1, 1000, shape)


def dummy() -> Built:
    return nn.Sequential(nn.Linear(32, 64), nn.Tanh(), nn.Linear(64, 8)), torch.randn(4, 32)


def _model(architecture: str, shape: tuple[int, ...], **settings: object) -> Callable[[], Built]:
    return functools.partial(_transformers, architecture, shape, **settings)


_IMAGE = (1, 3, 224, 224)

bert_base = _model("BertModel", (1, 128))
minilm = _model("BertModel", (8, 64), num_hidden_layers=6, hidden_size=384, intermediate_size=1536)
gpt2 = _model("GPT2LMHeadModel", (1, 64), use_cache=False)
llama_135m = _model(
    "LlamaForCausalLM",
    (1, 16),
    num_hidden_layers=30,
    hidden_size=576,
    intermediate_size=1536,
    num_attention_heads=9,
    num_key_value_heads=3,
    vocab_size=49152,
    use_cache=False,
)
vit_base = _model("ViTModel", _IMAGE)
resnet50 = _model("ResNetModel", _IMAGE)
mobilenet_v2 = _model("MobileNetV2Model", _IMAGE)
convnext_tiny = _model("ConvNextModel", _IMAGE)

STANDARD = ("bert_base", "minilm", "gpt2", "llama_135m", "vit_base", "resnet50", "mobilenet_v2", "convnext_tiny")
