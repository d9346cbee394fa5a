"""What the KEM calls return. Their `repr` shows shapes only, so that a log line cannot leak a secret."""

from typing import NamedTuple

from torch import Tensor

from torchkem.batch.checks import describe


class KeyPair(NamedTuple):
    public_key: Tensor
    secret_key: Tensor

    def __repr__(self) -> str:
        return f"KeyPair(public_key={describe(self.public_key)}, secret_key={describe(self.secret_key)})"


class Encapsulation(NamedTuple):
    ciphertext: Tensor
    shared_secret: Tensor

    def __repr__(self) -> str:
        return f"Encapsulation(ciphertext={describe(self.ciphertext)}, shared_secret={describe(self.shared_secret)})"
