"""Classifies an image with the pretrained microsoft/resnet-50. Needs transformers and pillow."""

import argparse

import numpy
import torch
from check import checked_against_eager
from PIL import Image, ImageOps
from transformers import AutoModelForImageClassification

MODEL = "microsoft/resnet-50"
SIDE = 224
IMAGENET_MEAN = torch.tensor([0.485, 0.456, 0.406])
IMAGENET_STD = torch.tensor([0.229, 0.224, 0.225])


def pixels_of(image: Image.Image) -> torch.Tensor:
    square = ImageOps.fit(image.convert("RGB"), (SIDE, SIDE))
    colours = (torch.tensor(numpy.array(square)) / 255 - IMAGENET_MEAN) / IMAGENET_STD
    return colours.permute(2, 0, 1).unsqueeze(0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", nargs="?", help="an image file (default: a drawing of the Mandelbrot set)")
    path = parser.parse_args().image
    image = Image.open(path) if path else Image.effect_mandelbrot((SIDE, SIDE), (-2, -1.5, 1, 1.5), 100)
    model = AutoModelForImageClassification.from_pretrained(MODEL).eval()

    logits = checked_against_eager(lambda pixels: model(pixels).logits, pixels_of(image))
    best = logits[0].softmax(0).topk(3)
    for probability, label in zip(best.values.tolist(), best.indices.tolist(), strict=True):
        print(f"{probability:6.1%}  {model.config.id2label[label]}")


if __name__ == "__main__":
    main()
