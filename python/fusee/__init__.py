"""A tensor compiler for CPUs. Use it as ``torch.compile(model, backend="fusee")``, which needs no import."""

import os as _os
import typing as _typing

from fusee._reports import reports

if _typing.TYPE_CHECKING:
    from fusee._load import Model

__all__ = ["load", "reports"]


def load(path: str | _os.PathLike[str], **options: object) -> "Model":
    """Reads an .onnx, .pt2, .fir or .fusee file, as a function of NumPy arrays. It needs no torch."""
    from fusee._load import Model  # The back end works without NumPy.

    return Model(path, options)
