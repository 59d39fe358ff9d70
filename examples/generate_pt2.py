"""Exports SmolLM2-135M-Instruct by transformers' own recipe, and streams a reply from the file. Needs transformers."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, TextStreamer
from transformers.integrations.executorch import convert_and_export_with_cache

import fusee

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CACHE_LENGTH = 512  # The most tokens in a prompt and its reply together.


def export(model: Any, path: Path) -> None:
    """The program takes any number of tokens with their positions. Its cache is buffers, which it updates."""
    model.generation_config.use_cache = True
    model.generation_config.cache_implementation = "static"
    model.generation_config.cache_config = {"batch_size": 1, "max_cache_len": CACHE_LENGTH}
    length = torch.export.Dim("length", max=CACHE_LENGTH - 1)
    shapes = {"input_ids": {1: length}, "cache_position": {0: length}}
    program = convert_and_export_with_cache(model, torch.tensor([[1, 2, 3]]), torch.arange(3), shapes, strict=False)
    torch.export.save(program, path)


def generate(path: Path, prompt: list[int]) -> Iterator[int]:
    """Yields the likeliest token after each, until the cache is full. It needs neither torch nor transformers."""
    session = fusee.load(path).session()
    tokens, start = prompt, 0
    while (end := start + len(tokens)) <= CACHE_LENGTH:
        (logits,) = session(input_ids=[tokens], cache_position=numpy.arange(start, end))
        tokens, start = [int(logits[0, -1].argmax())], end
        yield tokens[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="the .pt2 file, which is written if it is not there")
    parser.add_argument("question", nargs="?", default="What is the capital of France?")
    arguments = parser.parse_args()
    if not arguments.file.exists():
        export(AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32), arguments.file)

    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    messages = [{"role": "user", "content": arguments.question}]
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
    streamer = TextStreamer(tokenizer)
    for token in generate(arguments.file, prompt):
        if token == tokenizer.eos_token_id:
            break
        streamer.put(numpy.array([token]))
    streamer.end()


if __name__ == "__main__":
    main()
