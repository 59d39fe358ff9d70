"""Splits a joint graph into a forward and a backward one."""

import operator
from typing import Any

from torch import fx
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.utils.checkpoint import CheckpointPolicy

from fusee._region import is_random


def split_joint(joint: fx.GraphModule, inputs: Any, **keywords: Any) -> tuple[fx.GraphModule, fx.GraphModule]:
    """The forward graph saves the least that it can, given that cheap ops may run again in the backward one."""
    # Even under checkpointing. To draw them again, PyTorch would have to run these ops itself.
    for node in filter(is_random, joint.graph.nodes):
        for saved in (node, *(user for user in node.users if user.target is operator.getitem)):
            saved.meta["recompute"] = CheckpointPolicy.MUST_SAVE
    return min_cut_rematerialization_partition(joint, inputs, **keywords)
