"""Times greedy `generate` on a pretrained language model, in eager and under each back end, in turns."""

import argparse
import copy
import statistics
import time
from typing import Any

import torch
import transformers

PROMPT = "The history of the mechanical clock begins"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--cache", choices=["dynamic", "static"], default="dynamic")
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    eager: Any = transformers.AutoModelForCausalLM.from_pretrained(arguments.model)
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(arguments.model)
    settings = {
        **tokenizer(PROMPT, return_tensors="pt"),
        "min_new_tokens": arguments.tokens,
        "max_new_tokens": arguments.tokens,
        "do_sample": False,
        "pad_token_id": tokenizer.eos_token_id,
        "cache_implementation": arguments.cache,
        "disable_compile": True,
    }
    expected = eager.generate(**settings)

    models, compiles = {"eager": eager}, {"eager": 0}
    counters = torch._dynamo.utils.counters["stats"]
    for name, backend, options in (
        ("inductor", "inductor", None),
        ("fusee", "fusee", {"fallback": "error"}),
        ("fusee, frozen", "fusee", {"fallback": "error", "freeze": True}),
    ):
        model = models[name] = copy.deepcopy(eager)
        model.forward = torch.compile(model.forward, backend=backend, fullgraph=True, options=options)
        # Each starts with no knowledge of which sizes vary, and keeps what the others have compiled.
        torch._dynamo.pgo.reset_code_state()
        before = counters["unique_graphs"]
        with torch._dynamo.config.patch(recompile_limit=32):
            if not model.generate(**settings).equal(expected):
                raise SystemExit(f"{name} gives other tokens than eager")
        compiles[name] = counters["unique_graphs"] - before

    seconds: dict[str, list[float]] = {name: [] for name in models}
    for _ in range(arguments.rounds):
        for name, model in models.items():
            start = time.perf_counter()
            model.generate(**settings)
            seconds[name].append(time.perf_counter() - start)
    for name, times in seconds.items():
        print(f"{name:<15}{arguments.tokens / statistics.median(times):6.1f} tokens/s, {compiles[name]} compiles")


if __name__ == "__main__":
    main()
