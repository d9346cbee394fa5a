"""What a scheme supplies. Checks, broadcasting, coins and slicing are done for it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

from torch import Tensor

from torchkem.batch.running import Prepared as Prepared

Status = Literal["standard", "draft", "research"]

SINGLE_USE = "its keys must not be used for many ciphertexts"


class Sizes(NamedTuple):
    """Lengths in bytes."""

    public_key: int
    secret_key: int
    ciphertext: int
    shared_secret: int
    keygen_coins: int
    encaps_coins: int


@dataclass(frozen=True, kw_only=True)
class Scheme(ABC):
    """Every tensor is [rows, width]. A prepared key may have fewer rows, each serving a group of the others."""

    status: ClassVar[Status]
    cuda_engines: ClassVar[tuple[str, ...]]  # fastest first

    # Why a key fails `is_valid_public_key` or `is_valid_secret_key`, which the scheme then defines. None if every key
    # of the right length is valid.
    public_key_fault: ClassVar[str | None] = None
    secret_key_fault: ClassVar[str | None] = None

    name: str
    engine: str = "auto"

    @property
    def title(self) -> str:
        return self.name.upper()

    @property
    def unfit_for_files(self) -> str | None:
        """Why files may not be encrypted with it. Once a release has said None, files exist, and it must stay so."""
        return "it is an experimental set"

    @property
    @abstractmethod
    def sizes(self) -> Sizes: ...

    @property
    @abstractmethod
    def scratch_bytes(self) -> int:
        """The most memory that any step holds for one row, with its results and a copy of its inputs."""

    @abstractmethod
    def keygen(self, coins: Tensor, /) -> tuple[Tensor, Tensor]:
        """The public key and the secret key."""

    @abstractmethod
    def prepare_public_key(self, public_key: Tensor, /) -> Prepared: ...

    @abstractmethod
    def prepare_secret_key(self, secret_key: Tensor, /) -> Prepared: ...

    def prepare_for_reuse(self, key: Prepared, /) -> Prepared:
        """What a module keeps of either prepared key. It may hold more than one call could afford for each row."""
        return key

    @abstractmethod
    def encaps(self, key: Prepared, coins: Tensor, /) -> tuple[Tensor, Tensor]:
        """The ciphertext and the shared secret."""

    @abstractmethod
    def decaps(self, key: Prepared, ciphertext: Tensor, /) -> Tensor: ...

    def is_valid_public_key(self, public_key: Tensor, /) -> Tensor:
        """bool [rows, 1]."""
        return public_key.new_ones((len(public_key), 1)).bool()
