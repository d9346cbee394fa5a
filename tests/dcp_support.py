"""Distributed checkpoints in one process: saving, loading, and writing them as anyone with the public key could."""

import numpy as np
import torch
from checkpoints import IDENTITY, RECIPIENT
from support import seeded
from torch.distributed.checkpoint import CheckpointException
from torch.distributed.checkpoint.default_planner import _EmptyStateDictLoadPlanner
from torch.distributed.checkpoint.state_dict_loader import _load_state_dict
from torch.distributed.checkpoint.state_dict_saver import _save_state_dict

from torchkem.dcp import Reader, Writer


def unwrapped(call, *arguments, **options):
    """Raises the error inside torch's."""
    try:
        return call(*arguments, **options)
    except CheckpointException as wrapper:
        raise wrapper.failures[0][0] from None


def save(state, directory, recipients=RECIPIENT, **options):
    writer = directory if isinstance(directory, Writer) else Writer(directory, recipients)
    unwrapped(_save_state_dict, state, writer, no_dist=True, **options)


def load(state, directory, identities=IDENTITY, planner=None):
    unwrapped(_load_state_dict, state, Reader(directory, identities), no_dist=True, planner=planner)
    return state


def load_all(directory, identities=IDENTITY, keys=None):
    """As dcp_to_torch_save does."""
    return load({}, directory, identities, _EmptyStateDictLoadPlanner(keys))


def stored_state():
    """What tests/stored/v1-dcp holds: two ranks saved it, with "rows" and "columns" sharded so. It may never change."""
    return {
        "model": {"rows": seeded("rows", 5, 6).view(torch.bfloat16), "columns": seeded("columns", 2, 7)},
        "optimizer": {"step": torch.tensor(7.0), "groups": [{"lr": 0.1, "betas": (0.9, 0.99), "names": ["é", None]}]},
        "empty": torch.empty(0, 4),
        "random": ("MT19937", np.arange(3, dtype=np.uint32), torch.tensor([True]), b"\x00\xff"),
    }


def numbered(step):
    return {"weight": torch.full([70_000], step), "step": step}
