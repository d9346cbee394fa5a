"""What the KEM calls return. Their `repr` shows shapes only, so that a log line cannot leak a secret."""

from typing import NamedTuple

from torch import Tensor

from torchkem.batch.checks import describe_fields
from torchkem.batch.keys import KeyPair as KeyPair


class Encapsulation(NamedTuple):
    """What `encaps` returns. Its `repr` shows shapes only.

    Attributes:
        ciphertext: uint8 [..., ciphertext_bytes], to send to the key's owner.
        shared_secret: uint8 [..., shared_secret_bytes], to keep. The owner gets the same bytes from `decaps`.
    """

    ciphertext: Tensor
    shared_secret: Tensor

    def __repr__(self) -> str:
        return describe_fields(self)
