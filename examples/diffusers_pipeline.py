"""Draws a small picture with a diffusers pipeline."""

import torch
from check import expect_close, timed
from diffusers import DDIMPipeline

import fusee

pipeline = DDIMPipeline.from_pretrained("google/ddpm-cifar10-32")
pipeline.set_progress_bar_config(disable=True)


def draw() -> torch.Tensor:
    images = pipeline(num_inference_steps=10, generator=torch.manual_seed(0), output_type="np").images
    return torch.from_numpy(images)


expected = timed("eager", draw)

# Only the network is wrapped. The scheduler counts its steps, which a replay could not do.
pipeline.unet = fusee.jit(pipeline.unet, freeze=True)

expect_close(timed("Fusee", draw), expected, tolerance=1e-3)  # Each step magnifies the rounding of the last.
