"""usage: write_models.py FOLDER. Writes real architectures, a few layers deep, as files for `make replay`.

Their widths are the published ones, since those decide tiles, chains and Winograd's patches.
"""

import sys
from pathlib import Path

import numpy
import onnx
import onnx.parser
import torch
import transformers
from torch.export import Dim

TEXT = {"vocab_size": 500, "num_hidden_layers": 1}
DECODER = {**TEXT, "hidden_size": 576, "intermediate_size": 1536, "num_attention_heads": 9, "num_key_value_heads": 3}

QUANTISED = """
<ir_version: 8, opset_import: ["": 17]>
quantised (uint8[rows, 384] x, uint8[1, 32, 28, 28] image) => (int32[rows, 384] y, int32[1, 48, 26, 26] features) {
  y = MatMulInteger(x, weights)
  features = ConvInteger(image, filters)
}"""
RECURRENT = """
<ir_version: 8, opset_import: ["": 17]>
recurrent (float[steps, 2, 64] x) => (float[steps, 1, 2, 128] y) {
  y = LSTM<hidden_size = 128>(x, weights, feedback)
}"""


class FirstOutput(torch.nn.Module):
    def __init__(self, name, **settings):
        super().__init__()
        model_class = getattr(transformers, name)
        self.model = model_class(model_class.config_class(**settings)).eval()

    def forward(self, x):
        return self.model(x)[0]


def write_exports(folder):
    image, tokens = torch.zeros(1, 3, 224, 224), torch.zeros(2, 128, dtype=torch.int64)
    any_length = ({1: Dim("length", max=512)},)
    for name, model, example, sizes in [
        ("resnet", FirstOutput("ResNetModel", depths=[1, 1, 1, 1]), image, None),
        ("mobilenet", FirstOutput("MobileNetV2Model"), image, None),
        ("convnext", FirstOutput("ConvNextModel", depths=[1, 1, 1, 1]), image, None),
        ("bert", FirstOutput("BertModel", **TEXT), tokens, any_length),
        ("bert_bfloat16", FirstOutput("BertModel", **TEXT).bfloat16(), tokens, None),
        ("llama", FirstOutput("LlamaModel", **DECODER, use_cache=False), tokens, any_length),
        ("llama_step", FirstOutput("LlamaModel", **DECODER, use_cache=False).bfloat16(), tokens[:1, :1], None),
    ]:
        with torch.no_grad():
            torch.export.save(torch.export.export(model, (example,), dynamic_shapes=sizes), folder / f"{name}.pt2")


def write_onnx(folder, text, dtype, **shapes):
    model = onnx.parser.parse_model(text)
    for name, shape in shapes.items():
        values = numpy.random.default_rng(0).integers(-100, 100, shape).astype(dtype)
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    onnx.save(model, folder / f"{model.graph.name}.onnx")


if __name__ == "__main__":
    target = Path(sys.argv[1])
    torch.manual_seed(0)
    write_exports(target)
    write_onnx(target, QUANTISED, "int8", weights=(384, 384), filters=(48, 32, 3, 3))
    write_onnx(target, RECURRENT, "float32", weights=(1, 512, 64), feedback=(1, 512, 128))
