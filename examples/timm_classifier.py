"""Classifies images with a pretrained ResNet-18 from timm."""

import timm
import torch
from check import expect_close, timed
from PIL import Image

import fusee

model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
IMAGES = [Image.effect_mandelbrot((256, 256), (-2 + step / 8, -1, 1, 1), 50).convert("RGB") for step in range(16)]
BATCHES = [prepare(image).unsqueeze(0) for image in IMAGES]


@torch.no_grad()
def classify() -> torch.Tensor:
    return torch.cat([model(batch) for batch in BATCHES])


expected = timed("eager", classify)

model = fusee.jit(model, freeze=True)

expect_close(timed("Fusee", classify), expected)
