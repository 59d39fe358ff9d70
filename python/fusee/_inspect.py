"""`fusee kernels` and `fusee fusions` for a model in a Python file. The command checks its flags, and starts this."""

import argparse
import os
import sys
import traceback
from collections import deque
from typing import TextIO

from fusee import _native, _reports

_BAD_INPUT, _FAULT, _INTERRUPTED = 2, 3, 130


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    parser.add_argument("command")
    for name in ("--model", "--filter"):
        parser.add_argument(name)
    for name in ("--all-configs", "--json"):
        parser.add_argument(name, action="store_true")
    for name in ("--input", "--shape", "--option"):
        parser.add_argument(name, action="append", default=[])
    return parser.parse_args()


def _compile(arguments: argparse.Namespace, account: TextIO) -> _reports.Report:
    """Calls the model once, and returns one report of all its graphs."""
    import torch

    from fusee._python_model import PythonModel

    model = PythonModel(arguments.model)
    model.replace_inputs(arguments.input, arguments.shape)
    for line in model.describe_inputs():
        print(f"input    {line}", file=account)

    _reports.recent = deque()
    options = dict(option.split("=", 1) for option in arguments.option)
    with torch.no_grad():
        model.call(torch.compile(model.function, backend="fusee", options=options))
    compilations = [compilation for report in _reports.recent for compilation in report._compilations]
    return _reports.Report(arguments.model, compilations, {})


def _inspect(arguments: argparse.Namespace, out: TextIO) -> int:
    try:
        report = _compile(arguments, sys.stderr if arguments.json else out)
    except (Exception, SystemExit) as error:
        cause = str(error) if isinstance(error, ValueError) else "".join(traceback.format_exception_only(error))
        print(f"fusee: {cause.strip()}", file=sys.stderr)
        return _BAD_INPUT

    if arguments.command == "kernels":
        listing = _native.list_kernels(report._compilations, arguments.filter, arguments.all_configs)
    else:
        listing = _native.list_fusions(report._compilations, arguments.filter, True)
    out.write(listing.json if arguments.json else "\n" + listing.text)
    return 0


def main() -> int:
    # Whatever the model prints stays out of the results.
    with open(os.dup(1), "w", encoding="utf-8") as out:
        os.dup2(2, 1)
        try:
            return _inspect(_parse(), out)
        except KeyboardInterrupt:
            print("fusee: interrupted; what was measured is kept", file=sys.stderr)
            return _INTERRUPTED
        except Exception:
            traceback.print_exc()
            return _FAULT


if __name__ == "__main__":
    sys.exit(main())
