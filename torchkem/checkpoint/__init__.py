"""Tensors and nested state, as a safetensors file inside an age file."""

from torchkem.checkpoint.loading import load, unseal
from torchkem.checkpoint.random_access import safe_open
from torchkem.checkpoint.saving import async_save, save, seal

__all__ = ["async_save", "load", "safe_open", "save", "seal", "unseal"]
