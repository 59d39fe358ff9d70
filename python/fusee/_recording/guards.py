"""Checks, in the middle of a replay, that a value which Python read in the recording is the same again."""

import threading
from collections.abc import Sequence

import torch
from torch import fx

# The placeholder for a guard in a graph that PyTorch may trace again. No pass drops or moves this op.
MARKER = torch.ops.aten._assert_async.msg
_PREFIX = "fusee read "


class Miss(Exception):
    """Guard `number` has failed: the replay found `value`, which is not what the recording read."""

    def __init__(self, number: int, value: str) -> None:
        self.number = number
        self.value = value


class _Replay(threading.local):
    reads: Sequence[str] = ()


replay = _Replay()


def text_of(tensor: torch.Tensor) -> str:
    """The values as text, which compares exactly. Comparing numbers would equate the two zeros, and never match a
    NaN."""
    return repr(tensor.tolist())


def check(tensor: torch.Tensor, number: int) -> None:
    if (value := text_of(tensor)) != replay.reads[number]:
        raise Miss(number, value)


def label(number: int) -> str:
    return f"{_PREFIX}{number}"


def replace_markers(graph: fx.Graph) -> None:
    """Replaces each guard's marker by a call of `check`."""
    for node in graph.find_nodes(op="call_function", target=MARKER):
        tensor, message = node.args
        if str(message).startswith(_PREFIX):
            with graph.inserting_before(node):
                graph.call_function(check, (tensor, int(str(message).removeprefix(_PREFIX))))
            graph.erase_node(node)
