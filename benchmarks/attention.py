"""The share of the roofline that the attention kernel reaches, in float32, by the size of a head and the length."""

import argparse
import os
import re

import torch
from torch.nn.functional import scaled_dot_product_attention

import fusee


def share_of_roofline(head: int, length: int, is_causal: bool) -> float:
    """The roofline is the machine at its best, so this is the best of three timings."""
    torch.compiler.reset()
    heads = 12 if length <= 2048 else 2
    q, k, v = (torch.randn(max(512 // length, 1), length, heads, head).transpose(1, 2) for _ in range(3))
    torch.compile(scaled_dot_product_attention, backend="fusee")(q, k, v, is_causal=is_causal)
    report = fusee.reports()[-1]
    matches = [re.search(r"at ([0-9.]+)% of the roofline", str(report.kernels())) for _ in range(3)]
    return max(float(match[1]) / 100 for match in matches if match)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--heads", type=int, nargs="+", default=[32, 64, 128])
    parser.add_argument("--lengths", type=int, nargs="+", default=[64, 128, 512, 2048, 8192])
    parser.add_argument("--causal", action="store_true")
    arguments = parser.parse_args()
    os.environ["FUSEE_EFFORT"] = "none"
    print("| head |", " | ".join(map(str, arguments.lengths)), "|\n|--:|" + "--:|" * len(arguments.lengths))
    for head in arguments.heads:
        shares = [share_of_roofline(head, length, arguments.causal) for length in arguments.lengths]
        print(f"| {head} |", " | ".join(f"{share:.0%}" for share in shares), "|", flush=True)


if __name__ == "__main__":
    main()
