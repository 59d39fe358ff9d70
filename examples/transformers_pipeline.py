"""Classifies texts of many lengths with a transformers pipeline."""

import torch
from check import expect_close, timed
from transformers import pipeline

TEXTS = [f"The film was {'very ' * count}{word}." for count in range(12) for word in ("good", "dull")]

classifier = pipeline("text-classification", "distilbert/distilbert-base-uncased-finetuned-sst-2-english", device="cpu")


def classify() -> torch.Tensor:
    return torch.tensor([result["score"] for result in classifier(TEXTS, function_to_apply="none")])


expected = timed("eager", classify)

# A pipeline calls `forward` itself, so that is what is compiled. With `dynamic`, one compile serves all lengths.
model = classifier.model
model.forward = torch.compile(model.forward, backend="fusee", dynamic=True, options={"freeze": True})

expect_close(timed("Fusee", classify), expected)
