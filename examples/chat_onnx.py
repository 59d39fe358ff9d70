"""Streams a chat from a decoder's ONNX file, and keeps its cache from turn to turn. Needs transformers.

The folder is one that ONNX Runtime GenAI's builder has written:

    python -m onnxruntime_genai.models.builder -m HuggingFaceTB/SmolLM2-360M-Instruct -o smollm2 -p int4 -e cpu
    python chat_onnx.py smollm2
"""

import argparse
import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy
from transformers import AutoTokenizer, TextStreamer

import fusee


class Decoder:
    """A session, and the tokens that its cache holds."""

    def __init__(self, path: Path) -> None:
        self._session = fusee.load(path).session()
        self._cached: list[int] = []

    def next_token(self, tokens: list[int]) -> int:
        """The likeliest token after these. Only those that the cache lacks are computed."""
        # A chat template may rewrite earlier turns, and the cache is then of no use.
        if tokens[:-1][: len(self._cached)] != self._cached:
            self._session.reset()
            self._cached = []
        start = len(self._cached)
        inputs = {
            "input_ids": [tokens[start:]],
            "attention_mask": numpy.ones((1, len(tokens)), "int64"),
            "position_ids": [list(range(start, len(tokens)))],  # Only some files take these.
        }
        (logits,) = self._session(*(inputs[port.name] for port in self._session.inputs))
        self._cached = list(tokens)
        return int(logits[0, -1].argmax())


def chat(folder: Path, tokenizer: Any, questions: Iterable[str], longest_reply: int = 256) -> None:
    config = json.loads((folder / "genai_config.json").read_text())["model"]
    end_tokens = numpy.atleast_1d(config["eos_token_id"])
    decoder = Decoder(folder / config["decoder"]["filename"])
    streamer = TextStreamer(tokenizer)
    messages = []
    for question in questions:
        messages.append({"role": "user", "content": question.strip()})
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
        reply: list[int] = []
        while len(reply) < longest_reply and (token := decoder.next_token(prompt + reply)) not in end_tokens:
            reply.append(token)
            streamer.put(numpy.array([token]))
        streamer.end()
        messages.append({"role": "assistant", "content": tokenizer.decode(reply)})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("questions", nargs="*", help="one for each turn (default: the lines of standard input)")
    arguments = parser.parse_args()
    chat(arguments.folder, AutoTokenizer.from_pretrained(arguments.folder), arguments.questions or sys.stdin)
