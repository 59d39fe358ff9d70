"""Streams a chat reply from the pretrained SmolLM2-135M-Instruct, through fusee.jit. Needs transformers."""

import argparse
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, TextStreamer

import fusee

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def quantise(model: Any) -> None:
    """Gives each linear layer 4-bit weights in groups of 32, and 8-bit activations."""
    from torchao import quantization as q

    config = q.Int8DynamicActivationIntxWeightConfig(weight_dtype=torch.int4, weight_granularity=q.PerGroup(32))
    q.quantize_(model.float(), config)


def chat(model: Any, tokenizer: Any, questions: list[str], longest_reply: int = 64) -> None:
    # A static cache keeps its shape, so one recording serves every token of a reply.
    model.generation_config.cache_implementation = "static"
    model = fusee.jit(model, freeze=True, fallback="error")
    streamer = TextStreamer(tokenizer, skip_prompt=True, skip_special_tokens=True)
    for question in questions:
        print(f"> {question}")
        messages = [{"role": "user", "content": question}]
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
        model.generate(**prompt, max_new_tokens=longest_reply, do_sample=False, streamer=streamer)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("questions", nargs="*", default=["What does a compiler do?", "What is a tensor?"])
    parser.add_argument("--int4", action="store_true", help="quantise the model first, which needs torchao")
    arguments = parser.parse_args()
    model = AutoModelForCausalLM.from_pretrained(MODEL)
    if arguments.int4:
        quantise(model)
    chat(model, AutoTokenizer.from_pretrained(MODEL), arguments.questions)
