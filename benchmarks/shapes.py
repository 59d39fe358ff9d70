"""Times the linear layers and convolutions of real models, one at a time, against oneDNN. Both have packed weights."""

import argparse
import math
import os
import statistics
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from paired import called, relative_error, time_in_turns
from torch import nn

import fusee

IMAGE = (1, 3, 224, 224)
LLAMA = {"hidden_size": 576, "intermediate_size": 1536, "num_attention_heads": 9, "num_key_value_heads": 3}
MODELS: list[tuple[str, dict[str, Any], list[tuple[int, ...]]]] = [
    ("BertModel", {}, [(1, 128), (1, 7), (3, 77)]),
    ("BertModel", {"hidden_size": 384, "intermediate_size": 1536}, [(8, 64), (1, 19)]),
    ("BertModel", {"hidden_size": 312, "intermediate_size": 1200}, [(1, 53)]),
    ("LlamaForCausalLM", {**LLAMA, "num_hidden_layers": 1, "vocab_size": 49152}, [(1, 1), (1, 16), (1, 3)]),
    ("ViTModel", {}, [IMAGE]),
    ("SwinModel", {}, [IMAGE]),
    ("ResNetModel", {}, [IMAGE]),
    ("ResNetModel", {"layer_type": "basic", "hidden_sizes": [64, 128, 256, 512]}, [(1, 3, 299, 299)]),
    ("MobileNetV2Model", {}, [IMAGE]),
    ("ConvNextModel", {}, [IMAGE]),
    ("RegNetModel", {}, [IMAGE]),
    ("SegformerModel", {}, [(1, 3, 260, 260)]),
    ("MobileViTModel", {}, [(1, 3, 256, 256)]),
]


@dataclass(frozen=True)
class Layer:
    """A linear layer, if the weight is a matrix."""

    input: tuple[int, ...]
    weight: tuple[int, ...]
    stride: Any = None
    padding: Any = None
    dilation: Any = None
    groups: int = 1

    def __str__(self) -> str:
        if len(self.weight) == 2:
            return f"linear {self.input[0]} x {self.weight[1]} x {self.weight[0]}"
        return f"conv {self.input} * {self.weight}, stride {self.stride[0]}, padding {self.padding[0]}"


def real_layers() -> list[Layer]:
    found: dict[Layer, None] = {}

    def note(module: nn.Module, inputs: Any) -> None:
        if isinstance(module, nn.Linear):
            found[Layer((math.prod(inputs[0].shape[:-1]), module.in_features), tuple(module.weight.shape))] = None
        elif isinstance(module, nn.Conv2d):
            window = module.stride, module.padding, module.dilation
            found[Layer(tuple(inputs[0].shape), tuple(module.weight.shape), *window, module.groups)] = None

    with nn.modules.module.register_module_forward_pre_hook(note), torch.device("meta"):
        for architecture, settings, shapes in MODELS:
            model_class = getattr(transformers, architecture)
            model = model_class(model_class.config_class(**settings)).eval()
            for shape in shapes:
                model(torch.zeros(shape, dtype=torch.float if len(shape) == 4 else torch.long))
    return list(found)


def both_engines(layer: Layer) -> tuple[nn.Module, Callable[[torch.Tensor], Any]]:
    ops = torch.ops.mkldnn
    if len(layer.weight) == 2:
        linear = nn.Linear(layer.weight[1], layer.weight[0])
        matrix = ops._reorder_linear_weight(linear.weight, layer.input[0])
        return linear, lambda x: ops._linear_pointwise(x, matrix, linear.bias, "none", [], "")
    window = layer.padding, layer.stride, layer.dilation, layer.groups
    size: Any = layer.weight[2:]
    conv = nn.Conv2d(layer.input[1], layer.weight[0], size, layer.stride, layer.padding, layer.dilation, layer.groups)
    filters = ops._reorder_convolution_weight(conv.weight, *window, layer.input)
    return conv, lambda x: ops._convolution_pointwise(x, filters, conv.bias, *window, "none", [], "")


def compare(layer: Layer, seconds: float, options: dict[str, Any]) -> float:
    x = torch.randn(layer.input)
    if x.dim() == 4:
        x = x.contiguous(memory_format=torch.channels_last)
    module, onednn = both_engines(layer)
    ours, theirs = called(fusee.jit(module.eval(), freeze=True, fallback="error", **options), [x]), called(onednn, [x])
    error = relative_error(ours.result, theirs.result)
    assert error < 1e-4, f"{layer} is off by {error}"
    time_in_turns([ours, theirs], seconds)
    ratio, spread = ours.speedup_over(theirs)
    print(f"| {layer} | {theirs.milliseconds:.3g} | {ours.milliseconds:.3g} | {ratio:.2f} ± {spread:.2f} |", flush=True)
    return ratio


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--avx2", action="store_true", help="hold both to AVX2")
    parser.add_argument("--effort", default="default")
    parser.add_argument("--seconds", type=float, default=0.3, help="to time each shape for")
    parser.add_argument("--only", nargs="+", default=[""], metavar="TEXT", help="the shapes whose names hold one")
    arguments = parser.parse_args()
    options = {"effort": arguments.effort}
    if arguments.avx2:
        os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX2"
        options["isa"] = "avx2"
    layers = [layer for layer in real_layers() if any(text in str(layer) for text in arguments.only)]
    print("| shape | oneDNN, ms | Fusee, ms | speed-up |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as cache:
        ratios = [compare(layer, arguments.seconds, {**options, "cache_dir": cache}) for layer in layers]
    print(
        f"{len(ratios)} shapes: geometric mean {statistics.geometric_mean(ratios):.2f}, least {min(ratios):.2f}, "
        f"{sum(ratio < 1 for ratio in ratios)} under 1, {sum(ratio < 0.8 for ratio in ratios)} under 0.8"
    )


if __name__ == "__main__":
    main()
