"""Decides where a graph runs, and which of a GPU graph's ops need the CPU."""

from collections.abc import Iterator

import torch
from torch import fx

CPU = torch.device("cpu")

_LEAST_CAPABILITY = (8, 0)


def tensors_of(node: fx.Node, key: str = "val") -> Iterator[torch.Tensor]:
    """The example tensors of a node's results."""
    value = node.meta.get(key)
    return (
        item for item in (value if isinstance(value, (list, tuple)) else (value,)) if isinstance(item, torch.Tensor)
    )


def other_devices(graph: fx.Graph, key: str = "val") -> set[torch.device]:
    """The devices of the graph's tensors, apart from the CPU."""
    return {tensor.device for node in graph.nodes for tensor in tensors_of(node, key) if not tensor.is_cpu}


def obstacle_to_native(devices: set[torch.device]) -> str:
    """Why the CUDA back end cannot take a graph on these devices. Empty if it can."""
    if torch.version.hip or any(device.type != "cuda" for device in devices):
        return "Fusee generates code for CPUs and NVIDIA's GPUs only"
    if len(devices) > 1:
        return "Fusee compiles a graph for one GPU only"
    if torch.cuda.get_device_capability(*devices) < _LEAST_CAPABILITY:
        return "Fusee needs a GPU of compute capability {}.{} or newer".format(*_LEAST_CAPABILITY)
    return ""


def needs_cpu(node: fx.Node) -> bool:
    """Whether an op in a GPU's graph gives a tensor on the CPU, or takes one that is more than a number. Examples are a
    copy between the two, and arithmetic on an optimiser's step count."""
    operands = (tensor for each in node.all_input_nodes for tensor in tensors_of(each))
    return any(tensor.is_cpu for tensor in tensors_of(node)) or any(x.is_cpu and x.dim() > 0 for x in operands)
