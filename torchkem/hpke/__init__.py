"""Batched HPKE: single-shot, base mode, with a message to a row."""

from torchkem.hpke.suite import Opened, Suite

__all__ = ["Opened", "Suite"]
