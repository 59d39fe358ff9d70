"""Flags and exit codes shared by the tools for `file.py:function` models. `fusee` has already checked the flags."""

import argparse
import os
import sys
import traceback
from collections.abc import Callable
from typing import TYPE_CHECKING, TextIO

if TYPE_CHECKING:
    from fusee._tools.python_model import PythonModel

_BAD_INPUT, _FAULT, _INTERRUPTED = 2, 3, 130


def model_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser()
    parser.add_argument("--model")
    for name in ("--input", "--shape", "--option"):
        parser.add_argument(name, action="append", default=[])
    return parser


def options_of(arguments: argparse.Namespace) -> dict[str, str]:
    return dict(option.split("=", 1) for option in arguments.option)


def load_model(arguments: argparse.Namespace, log: TextIO | None) -> "PythonModel":
    from fusee._tools.python_model import PythonModel

    model = PythonModel(arguments.model)
    model.replace_inputs(arguments.input, arguments.shape)
    if log is not None:
        for line in model.describe_inputs():
            print(f"input    {line}", file=log)
    return model


def refuse(error: BaseException) -> int:
    """Reports what the user's model or flags have raised, and returns the exit code."""
    cause = str(error) if isinstance(error, ValueError) else "".join(traceback.format_exception_only(error))
    print(f"fusee: {cause.strip()}", file=sys.stderr)
    return _BAD_INPUT


def run(command: Callable[[TextIO], int]) -> int:
    """Calls `command` with the real standard output. Anything that the model prints goes to the standard error."""
    with open(os.dup(1), "w", encoding="utf-8") as out:
        os.dup2(2, 1)
        try:
            return command(out)
        except KeyboardInterrupt:
            print("fusee: interrupted; what was measured is kept", file=sys.stderr)
            return _INTERRUPTED
        except Exception:
            traceback.print_exc()
            return _FAULT
