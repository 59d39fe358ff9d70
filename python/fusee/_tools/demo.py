"""Compiles a small transformer, compares it with eager, and shows its timings. An argument names the output folder."""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional

import fusee

_VOCABULARY, _WIDTH, _HEADS, _LAYERS = 8192, 384, 6, 6
_BATCH, _LENGTH = 4, 64
_ROUNDS = 30
_TOLERANCE = 1e-4  # The largest error, as a share of the largest output.


class _Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(_WIDTH)
        self.qkv = nn.Linear(_WIDTH, 3 * _WIDTH)
        self.projection = nn.Linear(_WIDTH, _WIDTH)
        self.mlp = nn.Sequential(
            nn.LayerNorm(_WIDTH), nn.Linear(_WIDTH, 4 * _WIDTH), nn.GELU(), nn.Linear(4 * _WIDTH, _WIDTH)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = self.qkv(self.attention_norm(x)).unflatten(-1, (3, _HEADS, -1)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.projection(attended.transpose(1, 2).flatten(2))
        result: torch.Tensor = x + self.mlp(x)
        return result


def _seconds(call: Callable[[torch.Tensor], object], tokens: torch.Tensor) -> float:
    start = time.perf_counter()
    call(tokens)
    return time.perf_counter() - start


def _tour(trace: Path, page: Path) -> None:
    """Prints a sample of each kind of report on the latest compile."""
    report = fusee.reports()[-1]
    kernel = max(report.kernels().rows, key=lambda row: row["calls"] * row["configs"][0]["ms"])
    configs = report.kernels(all_configs=True, filter=f"^{kernel['name']}$").rows[0]["configs"]
    print(f"\nThe costliest kernel, {kernel['name']}: its best and worst of {len(configs)} configs")
    for config in (*configs[:3], configs[-1]):
        print(
            f"  {'*' if config['chosen'] else ' '} {config['ms']:.3f} ms  {config['gflops']:3.0f} GFLOP/s",
            f" {config['config']}",
        )

    candidates = [row for row in report.fusions(filter="gelu").rows if row["fused_ms"]]
    candidate = max(candidates, key=lambda row: row["separate_ms"] - row["fused_ms"])
    print(f"\nA measured fusion, of {candidate['producer']} and {candidate['consumer']}")
    print(f"    {candidate['fused_ms']:.3f} ms fused, {candidate['separate_ms']:.3f} ms apart")

    command: list[str | Path] = [Path(sys.executable).with_name("fusee"), "trace", "gaps", trace]
    gaps = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()[-1]
    print(f"\nThe first call's trace, {trace}\n    {gaps}", flush=True)
    report.save(page)
    print(f"\nThe report page, with all kernels and fusions\n    {page}")


@torch.no_grad()
def _main() -> int:
    folder = Path(sys.argv[1] if len(sys.argv) > 1 else tempfile.mkdtemp(prefix="fusee-demo-"))
    folder.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    blocks = [_Block() for _ in range(_LAYERS)]
    model = nn.Sequential(nn.Embedding(_VOCABULARY, _WIDTH), *blocks, nn.LayerNorm(_WIDTH)).eval()
    tokens = torch.randint(_VOCABULARY, (_BATCH, _LENGTH))
    expected = model(tokens)
    print(f"A {_LAYERS}-layer transformer, {_BATCH} x {_LENGTH} tokens, {torch.get_num_threads()} threads", flush=True)

    # Import PyTorch's compiler now, so that the first call's time does not include that.
    torch.compile(lambda x: x + 1, backend="aot_eager")(tokens)
    trace = folder / "trace.json"
    compiled = torch.compile(model, backend="fusee", options={"freeze": True, "fallback": "error", "trace": str(trace)})
    first_call = _seconds(compiled, tokens)
    # The two alternate, so that a busy machine slows both alike.
    rounds = [(_seconds(model, tokens), _seconds(compiled, tokens)) for _ in range(_ROUNDS)]
    eager, ours = (statistics.median(times) for times in zip(*rounds, strict=True))
    error = float((compiled(tokens) - expected).abs().max() / expected.abs().max())

    print(f"compile time  {first_call:.2f} s (the first call, with PyTorch's tracing)")
    print(f"latency       {1e3 * ours:.1f} ms; eager takes {1e3 * eager:.1f} ms, {eager / ours:.2f} times as long")
    print(f"error         {error:.1e} of the largest output", flush=True)
    _tour(trace, folder / "report.html")
    return 0 if error <= _TOLERANCE else 1


if __name__ == "__main__":
    sys.exit(_main())
