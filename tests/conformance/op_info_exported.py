"""Runs PyTorch's OpInfo database through torch.export and fusee.load, without run_decompositions().

It takes the entries that are native under torch.compile and are not random, and lists each that is refused or differs
from eager. The exit code is 1 if one differs.
"""

import argparse
import collections
import re
import sys
import tempfile
from pathlib import Path

import torch
from op_info import BATCH, Case, copied, exclusion_of, name_of, op_db, set_up_torch, supports
from op_info_expected import MODES, OUTCOMES, group_for
from torch.utils._pytree import tree_flatten, tree_leaves

import fusee

sys.path.append(str(Path(__file__).parents[1] / "python"))
import exported


def outcome_of(case, samples, path):
    """Returns "native", "refused", "untraced" or "wrong", and the cause."""
    leaves, structure = tree_flatten(samples)
    inputs = [x.contiguous() for x in leaves if isinstance(x, torch.Tensor)] or [torch.ones(())]

    def results(*tensors):
        given = (x.clone() for x in tensors)  # So that an op which writes to an argument adds no output.
        filled = structure.unflatten([next(given) if isinstance(x, torch.Tensor) else x for x in leaves])
        return [[y for y in tree_leaves(each) if isinstance(y, torch.Tensor)] for each in case.eager(filled)]

    try:
        expected = results(*map(copied, inputs))
        exported.save(path, results, inputs)
    except Exception as error:
        return "untraced", type(error).__name__
    try:
        actual = iter(exported.call(fusee.load(path, effort="none"), *inputs))
    except Exception as error:
        return "refused", str(error).removeprefix(f"{path}: ").partition("; the program's")[0]
    try:
        for sample, theirs in zip(samples, expected, strict=True):
            case.compare(sample, [next(actual) for _ in theirs], theirs)
    except AssertionError as error:
        return "wrong", " ".join(str(error).split())
    return "native", ""


def main():
    dtypes = [mode for mode in MODES if mode != "gradients"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("filter", nargs="?", default="", help="a regular expression for the entries' names")
    parser.add_argument("--modes", nargs="+", choices=dtypes, default=["float32"])
    parser.add_argument("--samples", type=int, default=BATCH, help="at most so many of each entry's, in each mode")
    parser.add_argument("--seed", type=int, default=0, help="of that choice")
    arguments = parser.parse_args()
    set_up_torch()
    counts = collections.Counter()
    with tempfile.NamedTemporaryFile(suffix=".pt2") as file:
        for entry in (entry for entry in op_db if re.search(arguments.filter, name_of(entry))):
            for mode in arguments.modes:
                is_listed = any(group_for(name_of(entry), mode, outcome, False) for outcome in OUTCOMES[1:])
                if is_listed or exclusion_of(entry) == "it is random" or not supports(entry, mode):
                    continue
                case = Case(entry, mode)
                if samples := case.samples(arguments.samples, arguments.seed):
                    outcome, cause = outcome_of(case, samples, file.name)
                    counts[outcome] += 1
                    if outcome != "native":
                        print(f"{outcome:<9}{name_of(entry)} {mode}: {cause[:300]}", flush=True)
    print(f"Of {counts.total()}: " + ", ".join(f"{count} {outcome}" for outcome, count in counts.most_common()))
    return int(counts["wrong"] > 0)


if __name__ == "__main__":
    sys.exit(main())
