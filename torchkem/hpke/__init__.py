"""Batched HPKE in base mode, with a request to a row, and streamed replies."""

from torchkem.hpke.contexts import Contexts
from torchkem.hpke.packing import pack, unpack
from torchkem.hpke.replies import Chunks, ClientContexts, OpenedChunks, ReplyReader, ReplyWriter, ServerContexts
from torchkem.hpke.suite import Accepted, Opened, Requested, Suite

__all__ = [
    "Accepted",
    "Chunks",
    "ClientContexts",
    "Contexts",
    "Opened",
    "OpenedChunks",
    "ReplyReader",
    "ReplyWriter",
    "Requested",
    "ServerContexts",
    "Suite",
    "pack",
    "unpack",
]
