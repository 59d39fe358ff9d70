"""Times a forward and a backward pass of one model under each engine, in turns within one process.

With a single engine, the peak memory is that engine's.
"""

import argparse
import resource
import statistics
import time
from typing import Any

import torch
from torch import Tensor, nn

from fusee._tools import suite


class LowRankAdapter(nn.Module):
    """LoRA: a trained product of low rank, beside a layer that is not trained."""

    def __init__(self, base: nn.Linear, rank: int = 16) -> None:
        super().__init__()
        self.base = base
        self.down = nn.Linear(base.in_features, rank, bias=False)
        self.up = nn.Linear(rank, base.out_features, bias=False)
        nn.init.normal_(self.up.weight, std=0.01)

    def forward(self, x: Tensor) -> Any:
        return self.base(x) + self.up(self.down(x))


class NextTokenLoss(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: Tensor) -> Any:
        return self.model(ids, labels=ids, use_cache=False).loss


def smollm2_lora() -> tuple[nn.Module, Tensor]:
    """The pretrained SmolLM2-135M, with adapters on its queries and values, and one sequence of 1,024 tokens."""
    from transformers import AutoModelForCausalLM

    model: Any = AutoModelForCausalLM.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct", dtype=torch.float32)
    for layer in model.requires_grad_(False).model.layers:
        attention = layer.self_attn
        attention.q_proj, attention.v_proj = LowRankAdapter(attention.q_proj), LowRankAdapter(attention.v_proj)
    return NextTokenLoss(model.train()), torch.randint(1000, 9000, (1, 1024))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="one of the standard suite, such as minilm, or smollm2_lora")
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--engines", nargs="+", default=["eager", "inductor", "fusee"])
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    torch.manual_seed(0)
    if arguments.model == "smollm2_lora":
        model, x = smollm2_lora()
    else:
        model, example = getattr(suite, arguments.model)()
        x = example[torch.arange(arguments.batch_size) % len(example)]
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    calls = {name: model if name == "eager" else torch.compile(model, backend=name) for name in arguments.engines}

    def seconds_of(call: Any) -> float:
        start = time.perf_counter()
        torch.autograd.grad(call(x).square().mean(), trained, allow_unused=True)
        return time.perf_counter() - start

    rounds = [[seconds_of(call) for call in calls.values()] for _ in range(2 + arguments.rounds)]
    for name, times in zip(calls, zip(*rounds[2:], strict=True), strict=True):
        print(f"{name:<10}{1e3 * statistics.median(times):8.1f} ms")
    print(f"The process peaked at {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024} MB.")


if __name__ == "__main__":
    main()
