"""Exports random programs with sizes that vary, and compares the loaded files with eager PyTorch at several sizes.

usage: python tests/python/random_exports.py FIRST-LAST

A call must give eager's results, or the exported program's where PyTorch's tracing has changed them, or be refused with
an error that names a cause. Anything else is a fault: a wrong result, an internal error, an abort or a hang. The exit
code is 1 if there is one.
"""

import collections
import logging
import os
import random
import re
import signal
import sys
import tempfile
import warnings
from pathlib import Path

import torch
import torch.nn.functional as F

import fusee
from exported import call

PATIENCE_SECONDS = 120
THRESHOLD = 0.1234  # No sum of a few quarters is near it, so rounding decides no comparison.


def axis(r, x):
    return r.randrange(x.dim())


def size(r, x):
    return x.shape[axis(r, x)]


def along(r, x):
    """A vector as long as the last axis."""
    return torch.arange(x.shape[-1]) / 4 - r.random()


def image(x):
    """Of rank 4."""
    return x.flatten(0, -4) if x.dim() > 3 else x[(None,) * (4 - x.dim())]


def matrix(x):
    return x.flatten(0, -2) if x.dim() > 1 else x[None]


def sliced(r, x):
    bounds = [None, 1, 2, -1, -2, 5, size(r, x) // 2, size(r, x) - 1]
    return x[(slice(None),) * axis(r, x) + (slice(r.choice(bounds), r.choice(bounds), r.choice([1, 1, 2, 3])),)]


def written(r, x, y):
    x = x.clone()
    view = r.choice([sliced, lambda r, x: x.select(axis(r, x), -1), lambda r, x: x.transpose(0, axis(r, x))])(r, x)
    r.choice([lambda: view.mul_(2), lambda: view.add_(y.sum()), view.zero_, view.relu_])()
    return x


def written_through_what_may_copy(r, x, _):
    x = x.clone()
    turned = x.transpose(0, axis(r, x))
    r.choice([turned.contiguous, turned.flatten, lambda: turned.reshape(-1, turned.shape[-1])])().add_(1)
    return x


def depthwise(r, x, _):
    x = image(x)
    return F.conv2d(x, torch.ones(x.shape[1], 1, 2, 2) / 4, padding=r.randrange(2), groups=x.shape[1])


def asserted(_, x, y):
    torch._assert_async((y > THRESHOLD).sum() != 3, "three are large")
    return x + 1


def branch(r, x, y):
    condition = y.sum() > THRESHOLD if r.random() < 0.5 else y.shape[0] > 3
    return torch.cond(condition, lambda z: z.sin(), lambda z: z * 2, (x.contiguous(),))


# Each takes a source of random numbers and two tensors. Its choices depend on ranks, and never on sizes.
OPS = {
    "add": lambda r, x, y: x + y,
    "scale": lambda r, x, y: x * size(r, y) / (size(r, x) + 1) + size(r, y) % 3,
    "pointwise": lambda r, x, y: r.choice([torch.tanh, torch.relu, F.gelu, torch.abs])(x),
    "where": lambda r, x, y: torch.where(x > THRESHOLD, x, along(r, x)),
    "reduce": lambda r, x, y: r.choice([x.sum, x.mean, x.amax, x.logsumexp])(axis(r, x), keepdim=r.random() < 0.5),
    "var": lambda r, x, y: x.var(axis(r, x), correction=0, keepdim=True),
    "scan": lambda r, x, y: r.choice([x.cumsum, x.tanh().cumprod, x.logcumsumexp])(axis(r, x)),
    "cummax": lambda r, x, y: x.cummax(axis(r, x)).values,
    "softmax": lambda r, x, y: r.choice([x.softmax, x.log_softmax])(axis(r, x)),
    "sort": lambda r, x, y: x.sort(axis(r, x), descending=r.random() < 0.5).values,
    "topk": lambda r, x, y: x.topk(r.choice([1, 2, (x.shape[-1] + 1) // 2])).values,
    "median": lambda r, x, y: x.median(axis(r, x), keepdim=True).values,
    "slice": lambda r, x, y: sliced(r, x),
    "select": lambda r, x, y: x.select(axis(r, x), r.choice([0, 1, -1])),
    "transpose": lambda r, x, y: x.transpose(axis(r, x), axis(r, x)),
    "flatten": lambda r, x, y: x.flatten(axis(r, x)),
    "reshape": lambda r, x, y: x.reshape(r.choice([2, size(r, x)]), -1),
    "squeeze": lambda r, x, y: x.squeeze(axis(r, x)),
    "expand": lambda r, x, y: x.expand(size(r, y), *x.shape),
    "repeat": lambda r, x, y: x.repeat(*[r.choice([1, 2, size(r, y)]) for _ in x.shape]),
    "interleave": lambda r, x, y: x.repeat_interleave(r.choice([2, size(r, y)]), axis(r, x)),
    "cat": lambda r, x, y: torch.cat([x, x * 2], axis(r, x)) if r.random() < 0.5 else torch.cat([x.ravel(), y.ravel()]),
    "chunk": lambda r, x, y: r.choice([x.chunk, x.split, x.tensor_split])(2, axis(r, x))[-1],
    "flip": lambda r, x, y: x.flip(axis(r, x)),
    "roll": lambda r, x, y: x.roll(r.choice([1, -3, size(r, y)]), axis(r, x)),
    "diff": lambda r, x, y: x.diff(dim=axis(r, x)),
    "unfold": lambda r, x, y: x.unfold(axis(r, x), r.choice([2, size(r, y) // 2]), r.choice([1, 2])),
    "triangle": lambda r, x, y: r.choice([torch.tril, torch.triu, torch.diagonal])(matrix(x), r.choice([-1, 0, 1])),
    "pad": lambda r, x, y: F.pad(
        matrix(x), (r.choice([1, size(r, y) // 2]), 1), r.choice(["constant", "reflect", "replicate", "circular"])
    ),
    "index": lambda r, x, y: x[torch.arange(size(r, y)) % x.shape[0]],
    "scatter": lambda r, x, y: x.index_add(0, torch.arange(x.shape[0]) // 2, x),
    "mask": lambda r, x, y: x[x > THRESHOLD].sum() + y,
    "eye": lambda r, x, y: matrix(x) @ torch.eye(x.shape[-1], size(r, y)),
    "linspace": lambda r, x, y: x + torch.linspace(0, 1, x.shape[-1]),
    "matmul": lambda r, x, y: matrix(x).T @ matrix(x),
    "attention": lambda r, x, y: F.scaled_dot_product_attention(*[image(x)] * 3, is_causal=r.random() < 0.5),
    "layer_norm": lambda r, x, y: F.layer_norm(x, x.shape[-1:], along(r, x), eps=0.1),
    "group_norm": lambda r, x, y: F.group_norm(image(x), r.choice([1, image(x).shape[1]]), eps=0.1),
    "batch_norm": lambda r, x, y: F.batch_norm(image(x), None, None, training=True, eps=0.1),
    "depthwise": depthwise,
    "convolve": lambda r, x, y: F.conv1d(matrix(x)[:, None], along(r, y)[None, None], stride=r.choice([1, 2])),
    "transposed": lambda r, x, y: F.conv_transpose2d(image(x), torch.ones(image(x).shape[1], 2, 2, 2), stride=2),
    "pool": lambda r, x, y: r.choice([F.max_pool2d, F.avg_pool2d])(
        image(x), r.choice([2, (1, x.shape[-1])]), ceil_mode=r.random() < 0.5
    ),
    "adaptive": lambda r, x, y: F.adaptive_avg_pool2d(image(x), (r.choice([1, 2, size(r, y)]), 3)),
    "interpolate": lambda r, x, y: F.interpolate(
        image(x), mode=r.choice(["nearest", "bilinear"]), **r.choice([{"scale_factor": 2}, {"size": (3, size(r, y))}])
    ),
    "write": written,
    "write_or_copy": written_through_what_may_copy,
    "assert": asserted,
    "branch": branch,
}


class Program(torch.nn.Module):
    """A few ops that eager can run on the example. Each takes the latest tensor and an earlier one."""

    def __init__(self, r, example):
        super().__init__()
        self.steps = []
        for _ in range(r.randint(1, 5)):
            self.steps.append((r.choice(list(OPS)), r.randrange(len(example) + len(self.steps)), r.random()))
            try:
                result = self(*example)[0]
                usable = 0 < result.dim() <= 5 and 0 < result.numel() <= 5000
            except (RuntimeError, IndexError, ValueError):
                usable = False
            if not usable:
                self.steps.pop()

    def forward(self, x, y):
        tensors = [y, x]
        for name, other, seed in self.steps:
            tensors.append(OPS[name](random.Random(seed), tensors[-1], tensors[other]))
        return tensors[-1], tensors[len(tensors) // 2].sum()


def draw_calls(r):
    """Returns the inputs of each call, of which the first is the example, and the axes that vary."""
    shapes = [[r.randint(2, 7) for _ in range(r.randint(1, 4))]]
    shapes.append(shapes[0][-r.randint(1, len(shapes[0])) :] if r.random() < 0.5 else [r.randint(2, 7)])
    varying = [[i for i in range(len(shape)) if r.random() < 0.7] for shape in shapes]
    generator = torch.Generator().manual_seed(r.getrandbits(32))
    calls = []
    for least in (None, 2, 1, 0):
        # Equal sizes stay equal, since an op may need that.
        new = {old: old if least is None else r.choice([least, r.randint(2, 9)]) for old in range(8)}
        sizes = [[new[n] if i in axes else n for i, n in enumerate(s)] for s, axes in zip(shapes, varying, strict=True)]
        calls.append(tuple(torch.randint(-8, 9, shape, generator=generator) / 4 for shape in sizes))
    return calls, tuple(dict.fromkeys(axes, torch.export.Dim.AUTO) for axes in varying)


def outcome_of(model, program, exported, inputs):
    try:
        expected = program(*inputs)
    except (RuntimeError, IndexError, ValueError, ZeroDivisionError) as error:
        expected = error
    try:
        actual = call(model, *inputs)
    except (RuntimeError, IndexError) as error:
        return refusal(error)
    if isinstance(expected, Exception):
        # Fusee computes some things that eager has no kernel for, such as the norm of a single value.
        return (
            "fault: an assertion was dropped"
            if "three are large" in str(expected)
            else f"runs, where eager fails: {expected}".splitlines()[0]
        )
    if all(map(agree, actual, expected)):
        return "right"
    if all(map(agree, actual, exported.module()(*inputs))):
        return "as the export, which differs from eager"
    return f"fault: a wrong result for the shapes {[tuple(x.shape) for x in inputs]}"


def agree(ours, theirs):
    scale = 1 + theirs.nan_to_num(0, 0, 0).abs().max() if theirs.numel() else 1
    return ours.shape == theirs.shape and torch.allclose(ours, theirs, 1e-3, 1e-3 * scale, equal_nan=True)


def refusal(error):
    return f"{'fault' if 'a fault in Fusee' in str(error) else 'refused'}: {' '.join(str(error).split())}"


def outcomes_of(path, program, exported, calls):
    try:
        model = fusee.load(path, effort="none", threads=1, cache_megabytes=0)
    except RuntimeError as error:
        return [refusal(error)]
    return [outcome_of(model, program, exported, inputs) for inputs in calls]


def in_a_child(work):
    """Returns the lines that `work` does, or one that tells how its process died."""
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        signal.alarm(PATIENCE_SECONDS)
        try:
            lines = work()
        except BaseException as error:
            lines = [f"fault: {error!r}"]
        os.write(writer, "\n".join(lines).encode())
        os._exit(0)
    os.close(writer)
    with open(reader) as pipe:
        lines = pipe.read().splitlines()
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return lines if code == 0 else [f"fault: the process ended with {code}"]


def run_seed(seed, path):
    """Returns the names of the ops, and an outcome for each call."""
    r = random.Random(seed)
    calls, varying = draw_calls(r)
    program = Program(r, calls[0])
    names = [name for name, _, _ in program.steps]
    try:
        exported = torch.export.export(program, calls[0], dynamic_shapes=varying)
        exported = exported.run_decompositions() if r.random() < 0.2 else exported
        torch.export.save(exported, path)
    except Exception:
        return names, ["PyTorch cannot export it"]
    return names, in_a_child(lambda: outcomes_of(path, program, exported, calls))


def kind_of(outcome):
    if outcome.startswith("fault"):
        return "fault"
    if re.search("the model was exported for|must have the shape", outcome):
        return "refused: the export does not allow these sizes"
    return re.sub(r"(?<!\w)-?\d+", "N", re.sub(r"with \w+ = [^:]*: ", "", outcome))[:120]


def main(seeds):
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    torch.set_num_threads(1)  # OpenMP's threads would be missing in a child.
    first, _, last = seeds.partition("-")
    counts = collections.Counter()
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(int(first), int(last or first) + 1):
            names, outcomes = run_seed(seed, Path(folder, "m.pt2"))
            torch.compiler.reset()
            for outcome in outcomes:
                if outcome.startswith("fault"):
                    print(f"seed {seed} ({', '.join(names)}): {outcome}", flush=True)
                counts[kind_of(outcome)] += 1
    for kind, count in counts.most_common():
        print(f"{count:6} {kind}")
    return int(counts["fault"] > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
