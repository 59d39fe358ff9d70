"""A tensor compiler for CPUs. Use it as ``torch.compile(model, backend="fusee")``, which needs no import."""

from fusee._reports import reports

__all__ = ["reports"]
