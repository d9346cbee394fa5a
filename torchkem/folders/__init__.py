"""Whole files, folders and distributed checkpoints, as bytes: encrypting, decrypting, `verify` and `rekey`."""

from torchkem.folders.rekeying import rekey
from torchkem.folders.verifying import verify

__all__ = ["rekey", "verify"]
