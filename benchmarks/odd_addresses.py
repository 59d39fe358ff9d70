"""Times two pretrained models whose safetensors files put their weights at odd addresses, beside aligned copies."""

import argparse
import copy

import torch
import transformers
from paired import called, relative_error, time_in_turns

import fusee

MODELS = ("distilbert/distilbert-base-uncased-finetuned-sst-2-english", "cross-encoder/ms-marco-MiniLM-L6-v2")


class Logits(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.model(ids).logits
        return logits


def count_misaligned(model: torch.nn.Module) -> int:
    return sum(weight.data_ptr() % weight.itemsize != 0 for weight in model.parameters())


@torch.no_grad()
def compare(name: str, ids: torch.Tensor, seconds: float, *, freeze: bool) -> None:
    loaded = Logits(transformers.AutoModelForSequenceClassification.from_pretrained(name)).eval()
    aligned = copy.deepcopy(loaded)
    ways = [called(fusee.jit(model, freeze=freeze, fallback="error"), [ids]) for model in (loaded, aligned)]
    eager = called(loaded, [ids])
    time_in_turns([*ways, eager], seconds)
    ratio, spread = ways[0].speedup_over(ways[1])
    misaligned = f"{count_misaligned(loaded)}, {count_misaligned(aligned)}"
    times = " | ".join(f"{way.milliseconds:.3g}" for way in (eager, *ways))
    error = relative_error(ways[0].result, eager.result)
    print(f"| {name} | {misaligned} | {times} | {ratio:.3f} ± {spread:.3f} | {error:.0e} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=5, help="to time each model for")
    parser.add_argument("--tokens", type=int, default=32)
    parser.add_argument("--freeze", action=argparse.BooleanOptionalAction, default=True)
    arguments = parser.parse_args()
    torch.manual_seed(0)
    ids = torch.randint(1000, 9000, (1, arguments.tokens))
    print("| model | misaligned weights | eager, ms | as loaded, ms | aligned, ms | speed beside aligned | error |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name in MODELS:
        compare(name, ids, arguments.seconds, freeze=arguments.freeze)


if __name__ == "__main__":
    main()
