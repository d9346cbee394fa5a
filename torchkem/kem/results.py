"""What the KEM calls return. Their `repr` shows shapes only, so that a log line cannot leak a secret."""

from typing import NamedTuple

from torch import Tensor

from torchkem.batch.checks import describe_fields
from torchkem.batch.keys import KeyPair as KeyPair


class Encapsulation(NamedTuple):
    ciphertext: Tensor
    shared_secret: Tensor

    def __repr__(self) -> str:
        return describe_fields(self)
