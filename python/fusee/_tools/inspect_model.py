"""`fusee kernels`, `fusee fusions` and `fusee report` for a model in a Python file."""

import argparse
import contextlib
import sys
import time
from collections import deque
from typing import TextIO

from fusee import _native, _reports
from fusee._tools import command

# The page explains the calls after the first.
_MOST_CALLS = 20
_SECONDS_OF_CALLS = 1


def _parse() -> argparse.Namespace:
    parser = command.model_parser()
    parser.add_argument("command")
    for name in ("--filter", "--page"):
        parser.add_argument(name)
    for name in ("--all-configs", "--json"):
        parser.add_argument(name, action="store_true")
    return parser.parse_args()


def _compile(arguments: argparse.Namespace, log: TextIO) -> _reports.Report:
    """Calls the model, and returns one report of all its graphs."""
    import torch

    from fusee._backend import spans

    model = command.load_model(arguments, log)
    _reports.recent = deque()
    compiled = torch.compile(model.function, backend="fusee", options={**command.options_of(arguments)})
    with torch.no_grad(), contextlib.ExitStack() as stack:
        if arguments.command == "report":
            stack.enter_context(spans.first_call("")).time_torch()
        model.call(compiled)
        stack.close()
        end = time.perf_counter() + _SECONDS_OF_CALLS
        for _ in range(_MOST_CALLS if arguments.command == "report" else 0):
            model.call(compiled)
            if time.perf_counter() > end:
                break
    report = _reports._joined(arguments.model, _reports.recent)
    report._notes = [f"input {line}" for line in model.describe_inputs()]
    return report


def _inspect(out: TextIO) -> int:
    arguments = _parse()
    try:
        report = _compile(arguments, sys.stderr if arguments.json else out)
    except (Exception, SystemExit) as error:
        return command.refuse(error)

    if arguments.command == "report":
        try:
            report.save(arguments.page, all_configs=arguments.all_configs)
        except OSError as error:
            return command.refuse(error)
        print(f"wrote    {arguments.page}", file=out)
        return 0
    if arguments.command == "kernels":
        listing = _native.list_kernels(report._compilations, arguments.filter, arguments.all_configs)
    else:
        listing = _native.list_fusions(report._compilations, arguments.filter, True)
    out.write(listing.json if arguments.json else "\n" + listing.text)
    return 0


if __name__ == "__main__":
    sys.exit(command.run(_inspect))
