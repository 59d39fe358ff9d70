"""Runs the standard suite on each engine with `fusee bench`, and prints tables of speed, first calls and memory.

A run that was stopped goes on where it was. For a new run, remove the folder.
"""

import argparse
import json
import statistics
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

# The column of each engine of `fusee bench`.
ENGINES = {
    "eager": "eager",
    "inductor": "Inductor",
    "onnxruntime": "ONNX Runtime",
    "openvino": "OpenVINO",
    "fusee": "back end",
    "fusee:freeze": "back end, frozen",
    "fusee-jit:freeze": "`fusee.jit`, frozen",
    "fusee-onnx": "`fusee.load`",
}


def milliseconds(metrics: Any) -> float:
    return float(1e3 * statistics.median(metrics["per_iter_time"][1:]))


def print_table(title: str, columns: list[str], rows: dict[str, list[float]], digits: int) -> None:
    rows["geometric mean"] = [statistics.geometric_mean(column) for column in zip(*rows.values(), strict=True)]
    print(f"\n| {title} | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for model, values in rows.items():
        print(f"| {model} | {' | '.join(f'{value:.{digits}f}' for value in values)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path("build/standard"))
    folder = parser.parse_args().folder
    command: list[str | Path] = [Path(sys.executable).with_name("fusee"), "bench", "run", "--suite-name", "standard"]
    command += ["--iterations-per-run", "auto", "--output-dirname", folder, *(f"--engine={name}" for name in ENGINES)]
    subprocess.run(command, check=True, stdout=sys.stderr)

    metrics: dict[str, dict[str, Any]] = defaultdict(dict)
    for record in map(json.loads, (folder / "results.jsonl").read_text().splitlines()):
        metrics[record["model"]["model_name"]][record["experiment"]["dynamo"] or "eager"] = record["metrics"]

    def table(figure: Callable[[Any], float], engines: list[str]) -> dict[str, list[float]]:
        return {model: [figure(of[engine]) for engine in engines] for model, of in sorted(metrics.items())}

    times = table(milliseconds, [*ENGINES])
    speeds = {model: [row[0] / each for each in row[1:]] for model, row in times.items()}
    leads = {model: [*row, row[-1] / max(row[1:3])] for model, row in speeds.items()}
    print_table("milliseconds", [*ENGINES.values()], times, 1)
    print_table("speed over eager", [*[*ENGINES.values()][1:], "`fusee.load` over the faster ONNX engine"], leads, 2)
    print_table("first call, s", [*ENGINES.values()], table(lambda each: each["first_call_time"], [*ENGINES]), 2)
    print_table("peak MB", [*ENGINES.values()], table(lambda each: each["peak_memory_bytes"] / 2**20, [*ENGINES]), 0)


if __name__ == "__main__":
    main()
