"""Streams a chat reply from the pretrained SmolLM2-135M-Instruct, through fusee.jit. Needs transformers."""

import sys
from typing import Any

from transformers import AutoModelForCausalLM, AutoTokenizer, TextStreamer

import fusee

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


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
    questions = sys.argv[1:] or ["What does a compiler do?", "What is a tensor?"]
    chat(AutoModelForCausalLM.from_pretrained(MODEL), AutoTokenizer.from_pretrained(MODEL), questions)
