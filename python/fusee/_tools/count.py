"""Counts the instructions of a first call, for `fusee gate run`. With no counter, it only makes the call."""

import argparse
import gc
import platform
import sys
from pathlib import Path
from typing import Any, TextIO

from fusee import _native
from fusee._tools import command


def _parse() -> argparse.Namespace:
    parser = command.model_parser()
    for name in ("--backend", "--counter", "--folder"):
        parser.add_argument(name)
    parser.add_argument("--quiet", action="store_true")
    return parser.parse_args()


def _compiled(function: Any, backend: str, options: dict[str, Any]) -> Any:
    import torch

    import fusee

    if backend == "fusee-jit":
        return fusee.jit(function, **options)
    from fusee._backend import entry_point  # This makes PyTorch's spans the phases, under any back end.
    from fusee._torch.internals import lookup_backend

    ours = lookup_backend(backend) is entry_point.backend
    return torch.compile(function, backend=backend, options=options if ours else None)


def _first_call(arguments: argparse.Namespace, out: TextIO) -> None:
    # A hardware counter sees only the threads that start after it, so it is opened before torch is imported.
    meter = _native.Meter(arguments.counter, arguments.folder) if arguments.counter else None
    import torch

    torch.manual_seed(0)
    model = command.load_model(arguments, None if arguments.quiet else out)
    torch.set_num_threads(1)
    options: dict[str, Any] = {**command.options_of(arguments), "isa": "avx2" if _native.runs_avx2() else None}
    compiled = _compiled(model.function, arguments.backend, options)
    versions = f"{platform.python_version()} torch {torch.__version__}"
    gc.collect()
    gc.disable()
    with torch.no_grad():
        if meter is None:
            model.call(compiled)
            Path(arguments.folder, "interpreter").write_text(sys.executable)
        else:
            meter.start()
            model.call(compiled)
            Path(arguments.folder, "phases.csv").write_text(meter.stop(versions))


def _count(out: TextIO) -> int:
    try:
        _first_call(_parse(), out)
    except (Exception, SystemExit) as error:
        return command.refuse(error)
    return 0


if __name__ == "__main__":
    sys.exit(command.run(_count))
