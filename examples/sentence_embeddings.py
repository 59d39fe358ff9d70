"""Embeds sentences in padded batches with sentence-transformers."""

import torch
from check import expect_close, timed
from sentence_transformers import SentenceTransformer

SENTENCES = [f"Sentence {number} is about {'a compiler and ' * (number % 9)}a cat." for number in range(200)]

model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")


def embed() -> torch.Tensor:
    return model.encode(SENTENCES, convert_to_tensor=True)


expected = timed("eager", embed)

encoder = model[0].auto_model
encoder.forward = torch.compile(encoder.forward, backend="fusee", dynamic=True, options={"freeze": True})

expect_close(timed("Fusee", embed), expected)
