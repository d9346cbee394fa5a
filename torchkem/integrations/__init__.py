"""Encryption inside other libraries. None of them is imported here until the user's program has imported it."""

from torchkem.integrations.protection import protect

__all__ = ["protect"]
