"""Encrypted storage for torch.distributed.checkpoint: an age file per rank, and an encrypted index."""

from torchkem.dcp.reader import Reader
from torchkem.dcp.writer import Writer

__all__ = ["Reader", "Writer"]
