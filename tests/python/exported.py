"""Saves programs with torch.export, and calls loaded models with tensors."""

import ml_dtypes
import torch
from torch.utils._pytree import tree_leaves

import fusee


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def save(path, model, inputs, others=None, decompose=False):
    """The sizes in which `others` differ from the inputs vary."""
    varying = tuple(
        {axis: torch.export.Dim.AUTO for axis, size in enumerate(x.shape) if size != other.shape[axis]}
        for x, other in zip(inputs, others or inputs, strict=True)
    )
    if not isinstance(model, torch.nn.Module):
        model, varying = Function(model), (varying,)
    program = torch.export.export(model, tuple(x.clone() for x in inputs), dynamic_shapes=varying)
    torch.export.save(program.run_decompositions() if decompose else program, path)
    return str(path)


def call(model, *inputs):
    arrays = [
        x.view(torch.int16).numpy().view(ml_dtypes.bfloat16) if x.dtype == torch.bfloat16 else x.numpy() for x in inputs
    ]
    return [
        torch.from_numpy(y.view("int16")).view(torch.bfloat16) if y.dtype == ml_dtypes.bfloat16 else torch.from_numpy(y)
        for y in model(*arrays)
    ]


def check(function, *calls, compiles=1, decompose=False):
    """Exports m.pt2 for the first call, and compares it with eager. The sizes in which the second differs vary."""
    calls = [inputs if isinstance(inputs, tuple) else (inputs,) for inputs in calls]
    before = list(fusee.reports())
    model = fusee.load(save("m.pt2", function, *calls[:2], decompose=decompose))
    for inputs in calls:
        expected = [torch.as_tensor(y) for y in tree_leaves(function(*(x.clone() for x in inputs)))]
        torch.testing.assert_close(call(model, *inputs), expected, rtol=1e-5, atol=1e-5)
    assert len([report for report in fusee.reports() if all(report is not old for old in before)]) == compiles
    return model
