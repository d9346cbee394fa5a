"""What the KEM calls return. Their `repr` shows shapes only, so that a log line cannot leak a secret."""

from typing import NamedTuple

from torch import Tensor

from torchkem.batch.checks import describe_fields


class KeyPair(NamedTuple):
    public_key: Tensor
    secret_key: Tensor

    def __repr__(self) -> str:
        return describe_fields(self)


class Encapsulation(NamedTuple):
    ciphertext: Tensor
    shared_secret: Tensor

    def __repr__(self) -> str:
        return describe_fields(self)
