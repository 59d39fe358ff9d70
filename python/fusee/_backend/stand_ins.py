"""Carries the ops of `whole_ops` through AOTAutograd, which takes every composite op apart.

While Fusee traces, each of them calls a *stand-in*: an op with the same schema, which is not composite. The traced
graph then gets the original back.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import DispatchKey, fx

from fusee._backend.overrides import wrap_kernel
from fusee._recording import whole_ops
from fusee._torch.internals import OpOverload

_library = torch.library.Library("fusee", "FRAGMENT")
_originals: dict[OpOverload, OpOverload] = {}  # By stand-in.


def define_stand_ins() -> None:
    """Call this before each trace, since the library that defines the ops may have been imported meanwhile."""
    for op in whole_ops.registered():
        if op not in _originals.values():
            _originals[_stand_in_for(op)] = op


def restore_originals(graph: fx.Graph) -> None:
    for stand_in, op in _originals.items():
        for node in graph.find_nodes(op="call_function", target=stand_in):
            node.target = op


def _stand_in_for(op: OpOverload) -> OpOverload:
    name = _library.define(str(op._schema).partition("::")[2])
    stand_in: OpOverload = getattr(torch.ops.fusee, name).default
    in_pieces = functools.partial(op._op_dk, DispatchKey.CompositeImplicitAutograd)
    _library.impl(name, in_pieces, "CPU")
    torch.library.register_fake(stand_in, lambda *args, **kwargs: in_pieces(*args, **kwargs), lib=_library)

    def trace(composite: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return (stand_in if whole_ops.stays_whole(op, args, kwargs) else composite)(*args, **kwargs)

    wrap_kernel(op, DispatchKey.CompositeImplicitAutograd, trace)
    return stand_in
