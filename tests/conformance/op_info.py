"""Runs PyTorch's OpInfo database through torch.compile or fusee.jit, and counts how it compares with eager.

An entry is run for each dtype that it supports on the CPU, and for its float32 gradients. The exit code is 1 for any
outcome but "native" that op_info_expected.py does not list.
"""

import argparse
import atexit
import collections
import contextlib
import gc
import importlib
import logging
import multiprocessing
import os
import random
import re
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import torch
from op_info_expected import MODES, OUTCOMES, group_for
from torch.testing._internal import common_methods_invocations
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.opinfo import utils
from torch.utils._pytree import tree_leaves, tree_map_only

import fusee

BATCH = 24  # Samples in one compile.

LAPACK_FFT_SPARSE = re.compile(
    r"fft\.|i?stft|sparse|to_sparse|hspmm|linalg\.(?!cross|diagonal|multi_dot|vander|vecdot|vector_norm)|cholesky|lu($|_)"
    r"|geqrf|ormqr|qr$|svd|pca_lowrank|pinverse|logdet|triangular_solve|matrix_exp|norm\.nuc"
)
# Of these, only shapes and dtypes are compared.
EXCLUDED = {
    "its memory is not initialised": r"(new_)?empty(_like|_strided|_permuted)?$|resize_",
    "it is random": r"rand(n|int)?(_like)?$|normal|uniform|bernoulli|cauchy|exponential|geometric|log_normal"
    r"|multinomial|svd_lowrank|pca_lowrank|nn\.functional\.(.*dropout|rrelu|fractional_max_pool)",
}
# Of these, indices and gradients are not compared where the values tie.
FREE_ORDER = re.compile(r"(topk|kthvalue|mode|(nan)?median)$")


def name_of(entry):
    return f"{entry.name}.{entry.variant_test_name}" if entry.variant_test_name else entry.name


def exclusion_of(entry):
    return next((reason for reason, names in EXCLUDED.items() if re.match(names, entry.name)), None)


def dtype_of(mode):
    return torch.float32 if mode == "gradients" else getattr(torch, mode)


def supports(entry, mode, device="cpu"):
    if mode == "gradients":
        return entry.supports_autograd and torch.float32 in entry.supported_backward_dtypes(device)
    return dtype_of(mode) in entry.supported_dtypes(device)


def copied(x):
    """With the same strides and offset, which some ops read."""
    if x.layout != torch.strided:
        return x
    copy = x.new_empty(0).set_(x.untyped_storage().clone(), x.storage_offset(), x.shape, x.stride())
    return copy.requires_grad_(x.requires_grad)


def widened(x):
    return x.detach().double().requires_grad_(x.requires_grad) if x.is_floating_point() else copied(x)


def other_values(x):
    """Valid wherever x is, for most ops."""
    x = copied(x)
    if x.layout == torch.strided and x.is_floating_point() and x.untyped_storage().nbytes():
        x.new_empty(0).set_(x.untyped_storage()).mul_(0.5)
    return x


def summary_of(x):
    return x.tolist() if x.layout == torch.strided and x.numel() < 3 else f"T{list(x.shape)}"


def run(function, samples, prepare=copied):
    """For each sample its results, its arguments afterwards, and the gradients of those that require one."""
    samples = tree_map_only(torch.Tensor, prepare, samples)
    torch.manual_seed(0)
    results = function(samples)
    noise = torch.Generator()
    losses = [
        (y.to_dense() * torch.rand(y.shape, generator=noise.manual_seed(i)).to(y.device)).sum().real
        for result in results
        for i, y in enumerate(tree_leaves(result))
        if getattr(y, "requires_grad", False)
    ]
    if losses:
        torch.autograd.backward(losses)
    tensors = [[x for x in tree_leaves(sample) if isinstance(x, torch.Tensor)] for sample in samples]
    gradients = [[torch.zeros_like(x) if x.grad is None else x.grad for x in xs if x.requires_grad] for xs in tensors]
    return [tree_leaves(each) for each in zip(results, tensors, gradients, strict=True)]


def compare(actual, expected, exact):
    """At assert_close's tolerances. Failing that, a float may be as far from the result in float64 as two of eager's
    errors and four roundings of the largest value, which is what another order of a sum can cost."""
    try:
        torch.testing.assert_close(actual, expected, equal_nan=True)
    except AssertionError:
        if not (isinstance(expected, torch.Tensor) and expected.is_floating_point()):
            raise
        if (truth := exact()) is None or (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
            raise
        finite = expected.isfinite() & truth.isfinite()
        torch.testing.assert_close(actual[~finite], expected[~finite], equal_nan=True)
        ours, eager, largest = ((x - truth)[finite].abs().max() for x in (actual, expected, 0))
        if not ours <= 2 * eager + 4 * torch.finfo(expected.dtype).eps * largest:
            raise


class Case:
    """An entry, in one mode."""

    def __init__(self, entry, mode, jit=False):
        self.entry, self.mode, self.jit = entry, mode, jit
        op = entry.op
        self.eager = lambda samples: [op(*arguments, **keywords) for arguments, keywords in samples]

    def samples(self, most, seed, device="cpu"):
        """Those that eager runs."""
        torch.manual_seed(seed)
        made = self.entry.sample_inputs(device, dtype_of(self.mode), requires_grad=self.mode == "gradients")
        samples = [((sample.input, *sample.args), sample.kwargs) for sample in made]
        samples = random.Random(seed).sample(samples, min(len(samples), most or len(samples)))
        return [sample for sample in samples if self._quietly(sample) is not None]

    def outcome(self, samples):
        """Returns one of OUTCOMES, and the cause."""
        outcome, cause = self._outcome(samples, "jit" if self.jit else "fusee")
        if outcome in ("native", "fallback"):
            return outcome, cause
        if len(samples) > 1:
            half = len(samples) // 2
            first = self.outcome(samples[:half])
            return first if first[0] == "untraced" else worst([first, self.outcome(samples[half:])])
        if outcome != "untraced" and not self.jit and self._outcome(samples, "aot_eager")[0] == outcome:
            outcome = "mistraced" if outcome == "wrong" else "untraced"
        described = tree_map_only(torch.Tensor, summary_of, samples)
        return outcome, f"{' '.join(cause.split())[:300]}, for {str(described[0])[:300]}"

    def _compiled(self, samples, backend):
        if backend != "jit":
            return torch.compile(self.eager, backend=backend, fullgraph=True, dynamic=False)
        jitted = fusee.jit(self.eager)
        with contextlib.suppress(RuntimeError, ValueError):
            run(jitted, samples, other_values)
        run(jitted, samples)  # If a guard misses, this records again, so that the next call is a replay.
        return jitted

    def _outcome(self, samples, backend):
        torch.compiler.reset()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                actual = run(self._compiled(samples, backend), samples)
            except Exception as error:
                return "crashed", f"{type(error).__name__}: {error}"
        try:
            for sample, ours, theirs in zip(samples, actual, run(self.eager, samples), strict=True):
                self.compare(sample, ours, theirs)
        except (AssertionError, ValueError) as error:
            return "wrong", str(error)
        notes = [str(warning.message) for warning in caught if str(warning.message).startswith("Fusee")]
        return ("fallback", " ".join(note.partition(": ")[2] for note in notes)) if notes else ("native", "")

    def compare(self, sample, actual, expected):
        keywords = sample[1]
        if exclusion_of(self.entry) or keywords.get("dropout_p") or "multi_head_attention" in self.entry.name:
            actual, expected = ([(x.shape, x.dtype) for x in each if torch.is_tensor(x)] for each in (actual, expected))
            assert actual == expected
            return
        x = sample[0][0]
        if self.entry.name in ("sort", "argsort") and not keywords.get("stable"):
            # Ties may come in any order, so positions are compared by the values that they pick.
            at, axis = int(self.entry.name == "sort"), keywords.get("dim", (*sample[0][1:], -1)[0])
            assert actual[at].sort(axis)[0].equal(expected[at].sort(axis)[0])
            actual, expected = ([*y[:at], x.detach().gather(axis, y[at]), *y[at + 1 :]] for y in (actual, expected))
        if FREE_ORDER.match(self.entry.name) and (x.unique().numel() < x.numel()):
            actual, expected = actual[:1], expected[:1]
        for i, pair in enumerate(zip(actual, expected, strict=True)):
            if not isinstance(pair[1], (str, torch.dtype)):
                compare(*pair, lambda i=i: (self._in_float64(sample) or {i: None})[i])

    def _in_float64(self, sample):
        """If need be, also with float64 for the dtypes that it names."""
        renamed = tree_map_only(torch.dtype, lambda dtype: torch.float64 if dtype.is_floating_point else dtype, sample)
        return self._quietly(sample, widened) or self._quietly(renamed, widened)

    def _quietly(self, sample, prepare=copied):
        try:
            return run(self.eager, [sample], prepare)[0]
        except Exception:
            return None


def worst(outcomes):
    return max(outcomes, key=lambda outcome: OUTCOMES.index(outcome[0]))


def serve(entry, modes, arguments, pipe):
    torch.set_num_threads(1)  # This renews a pool that the fork has broken, before autograd's threads race to.
    for mode in modes:
        case = Case(entry, mode, arguments.jit)
        samples = case.samples(arguments.samples, arguments.seed)
        outcomes = [case.outcome(samples[i : i + BATCH]) for i in range(0, len(samples), BATCH)]
        pipe.send((*worst(outcomes), len(samples)) if samples else None)


def outcomes_of(entry, arguments):
    """By mode. Each entry has a process of its own, which may crash."""
    modes = [mode for mode in arguments.modes if supports(entry, mode)]
    context = multiprocessing.get_context("fork")
    outcomes = {}
    while len(outcomes) < len(modes):
        ours, theirs = context.Pipe()
        process = context.Process(target=serve, args=(entry, modes[len(outcomes) :], arguments, theirs))
        process.start()
        for mode in modes[len(outcomes) :]:
            while not ours.poll(0.2) and process.is_alive():
                pass
            if not ours.poll():
                outcomes[mode] = "crashed", f"the process ended with {process.exitcode}", 0
                break
            outcomes[mode] = ours.recv()
        process.join()
    return {mode: outcome for mode, outcome in outcomes.items() if outcome}


def set_up_torch():
    os.environ.update(FUSEE_EFFORT="none", FUSEE_CACHE_MEGABYTES="0")
    warnings.simplefilter("ignore")
    logging.disable()
    torch.set_num_threads(1)
    # Dynamo cannot trace the wrapper that seeds random ops.
    for module in (common_methods_invocations, utils):
        module.wrapper_set_seed = lambda op, *arguments, **keywords: op(*arguments, **keywords)


def prepare_torch():
    set_up_torch()
    # So that no child pays for the imports. It takes no gradient, since autograd would then refuse to run in a child.
    for backend in ("fusee", "aot_eager"):
        torch.compile(lambda x: x.sinc(), backend=backend)(torch.ones(()))
    torch.compile(lambda x: x.add_(1), backend="fusee")(torch.ones(()))
    fusee.jit(lambda x: x.add_(1))(torch.ones(()))
    transpose = Case(next(entry for entry in op_db if entry.name == "T"), "float32")  # Its op is a Python function.
    transpose.outcome(transpose.samples(1, 0))
    for module in ("networkx", "torch._inductor.pattern_matcher", "torch.distributed.tensor.experimental"):
        importlib.import_module(module)
    gc.freeze()  # A collection in a child would copy every page.
    atexit.register(gc.unfreeze)  # Or extensions report their objects as leaked.


def report(name, mode, outcome, cause, arguments):
    """Prints an outcome that is not native, and returns whether it is as expected."""
    group = group_for(name, mode, outcome, arguments.jit)
    if outcome == "native":
        if group and not arguments.samples and not arguments.jit:
            print(f"{'improved':<11}{name} {mode}: it is native, though listed because {group.reason}", flush=True)
    elif group:
        print(f"{outcome:<11}{name} {mode}: {group.reason}", flush=True)
    else:
        print(f"{'UNEXPECTED':<11}{name} {mode}, {outcome}: {cause}", flush=True)
    return outcome == "native" or group is not None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("filter", nargs="?", default="", help="a regular expression for the entries' names")
    parser.add_argument("--modes", nargs="+", choices=MODES, default=MODES)
    parser.add_argument("--samples", type=int, help="at most so many of each entry's, in each mode")
    parser.add_argument("--entries", type=int, help="only so many")
    parser.add_argument("--seed", type=int, default=0, help="of those two choices")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--jit", action="store_true", help="through fusee.jit, replaying on new values; no gradients")
    arguments = parser.parse_args()
    arguments.modes = [mode for mode in arguments.modes if not (arguments.jit and mode == "gradients")]
    entries = [entry for entry in op_db if re.search(arguments.filter, name_of(entry))]
    entries = sorted(random.Random(arguments.seed).sample(entries, arguments.entries or len(entries)), key=name_of)
    prepare_torch()

    counts = {mode: collections.Counter() for mode in arguments.modes}
    samples = collections.Counter()
    compilable = collections.Counter()
    unexpected = 0
    with ThreadPoolExecutor(arguments.jobs) as pool:
        for entry, outcomes in zip(entries, pool.map(lambda e: outcomes_of(e, arguments), entries), strict=True):
            outside = LAPACK_FFT_SPARSE.match(name_of(entry))
            for mode, (outcome, cause, count) in outcomes.items():
                counts[mode][outcome] += 1
                samples[mode] += count
                if mode == "float32" and not outside:
                    compilable[outcome] += 1
                unexpected += not report(name_of(entry), mode, outcome, cause, arguments)
            if outcomes and (reason := exclusion_of(entry)):
                print(f"{'excluded':<11}{name_of(entry)}: {reason}, so only shapes and dtypes are compared")

    print(f"\ntorch {torch.__version__}\n{'':<10}" + "".join(f"{x:>10}" for x in ("samples", "entries", *OUTCOMES)))
    for mode, counted in counts.items():
        figures = (samples[mode], counted.total(), *(counted[outcome] for outcome in OUTCOMES))
        print(f"{mode:<10}" + "".join(f"{figure:>10}" for figure in figures))
    if total := compilable.total():
        native = compilable["native"]
        print(f"Outside LAPACK, FFT and sparse, {native} of {total} float32 entries are native ({native / total:.1%})")
    print(f"Unexpected outcomes: {unexpected}")
    return int(unexpected > 0)


if __name__ == "__main__":
    sys.exit(main())
