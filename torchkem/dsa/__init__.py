"""Batched signatures: `ml_dsa` is the standard, and `base` the public class."""

from torchkem.dsa.base import DSA, get
from torchkem.dsa.modules import Signer, Verifier

__all__ = ["DSA", "Signer", "Verifier", "get"]
