"""Saves programs with torch.export, and calls loaded models with tensors."""

import ml_dtypes
import torch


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
