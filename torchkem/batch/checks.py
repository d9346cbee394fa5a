"""Checks of what callers pass. An error says what was wanted and what came, and never shows a key's bytes."""

import operator
from collections.abc import Sequence
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, TypeVar

import torch
from torch import Tensor

from torchkem import ops
from torchkem.batch.broadcasting import broadcast, expands_to
from torchkem.batch.running import Algorithm
from torchkem.eager import is_capturing
from torchkem.errors import quoted

Batch = int | Sequence[int]

_ROWS_NAMED = 5


def fold(name: str) -> str:
    """What is left of a name when its spelling is ignored."""
    return name.lower().replace("-", "").replace("_", "")


def describe(tensor: Tensor) -> str:
    return f"{str(tensor.dtype).removeprefix('torch.')} {list(tensor.shape)}"


def describe_fields(result: NamedTuple) -> str:
    """The repr of a tuple of tensors, without their values, which may be secret."""
    return f"{type(result).__name__}({', '.join(f'{name}={describe(one)}' for name, one in result._asdict().items())})"


def failed_rows(valid: Tensor) -> str:
    """Such as " in rows 3, 599", from a bool for each row. It is empty if there is no batch."""
    bad = (~valid).nonzero()
    rows = ", ".join(str(row[0] if len(row) == 1 else tuple(row)) for row in bad[:_ROWS_NAMED].tolist())
    more = f" and {len(bad) - _ROWS_NAMED} more" if len(bad) > _ROWS_NAMED else ""
    return f" in row{'s' if len(bad) > 1 else ''} {rows}{more}" if valid.dim() else ""


class Checks:
    """The checks of one call. Its errors start with `where`, as in "ML-KEM-768 decaps: ..."."""

    def __init__(self, where: str) -> None:
        self.where = where

    def tensor(self, value: object, wanted: str, dtypes: Sequence[torch.dtype]) -> Tensor:
        """`wanted` says what the argument must be."""
        if not isinstance(value, Tensor):
            is_buffer = isinstance(value, bytes | bytearray | memoryview)
            hint = "\nWrap it with torch.frombuffer(bytearray(data), dtype=torch.uint8)." if is_buffer else ""
            raise TypeError(f"{self.where}: {wanted}, got {type(value).__name__}.{hint}")
        if value.layout != torch.strided or value.is_nested:
            raise TypeError(f"{self.where}: {wanted}, got a sparse or nested tensor.")
        if value.dtype not in dtypes:
            raise TypeError(f"{self.where}: {wanted}, got {describe(value)}.")
        return value

    def strings(self, value: object, name: str, size: int | None = None) -> Tensor:
        """A batch of byte strings, of this size or of any."""
        wanted = f"{name} must be uint8 [batch, {size or 'bytes'}]"
        value = self.tensor(value, wanted, (torch.uint8,))
        if value.dim() == 0 or (size is not None and value.shape[-1] != size):
            hint = self.length_hint(name, value.shape[-1]) if value.dim() else ""
            raise ValueError(f"{self.where}: {wanted}, got {describe(value)}.{hint}")
        return value

    def length_hint(self, name: str, length: int) -> str:
        """What a subclass can guess about an argument of the wrong length."""
        return ""

    def integer(self, value: Any, wanted: str) -> Any:
        if isinstance(value, int | torch.SymInt) and not isinstance(value, bool):
            return value  # operator.index would fix a size that torch.compile is treating as dynamic
        if isinstance(value, bool | Tensor) or not hasattr(value, "__index__"):
            raise TypeError(f"{self.where}: {wanted}, got {type(value).__name__}.")
        return operator.index(value)

    def choice(self, name: str, value: str, choices: Sequence[str]) -> None:
        if not isinstance(value, str) or value not in choices:
            raise ValueError(f"{self.where}: there is no {name} {quoted(value)}; choose from {', '.join(choices)}.")

    def device(self, device: torch.device, engine: str = "auto") -> None:
        ops.require_device(self.where, device, engine)

    def same_device(self, tensor: Tensor, name: str, device: torch.device, owner: str) -> None:
        if tensor.device != device:
            raise ValueError(f"{self.where}: {name} must be on {device}, {owner}, got {tensor.device}.")

    def batch(self, batch: Any) -> list[int]:
        sizes = [self._size(size) for size in (batch if isinstance(batch, tuple | list) else [batch])]
        if any(size < 0 for size in sizes):
            raise ValueError(f"{self.where}: batch must not be negative, got {sizes}.")
        return sizes

    def result_shape(
        self, key: Sequence[int], coins: Sequence[int] | None, batch: Sequence[int] | None, name: str = "keys"
    ) -> list[int]:
        """The batch shape of a call that takes coins, from those of its arguments."""
        if coins is not None and batch is not None and list(coins) != list(batch):
            raise ValueError(
                f"{self.where}: coins must have the batch shape {list(batch)}, got {list(coins)}.\n"
                "Coins never broadcast, since that would repeat secrets."
            )
        shape = list(coins if coins is not None else batch if batch is not None else key)
        if not expands_to(key, shape):
            why = "the batch." if coins is None else "that of the coins.\nCoins never broadcast: give each row its own."
            raise ValueError(f"{self.where}: {name} of batch shape {list(key)} must broadcast to {shape}, {why}")
        return shape

    def broadcast(self, first: Sequence[int], second: Sequence[int], names: tuple[str, str]) -> list[int]:
        if (shape := broadcast(first, second)) is None:
            raise ValueError(
                f"{self.where}: the batch shapes of {names[0]}, {list(first)}, "
                f"and of {names[1]}, {list(second)}, must broadcast."
            )
        return shape

    def may_wait(self, tensor: Tensor, name: str, advice: str = "") -> None:
        """Comes before a check of the tensor's values."""
        if tensor.is_cuda and is_capturing():
            raise RuntimeError(
                f"{self.where}: checking {name} waits for the GPU, which a CUDA graph cannot do.{advice}"
            )

    def _size(self, size: Any) -> Any:
        wanted = "batch must be an int or a tuple of ints"
        if isinstance(size, Tensor) and size.dim():
            raise TypeError(f"{self.where}: {wanted}, got a tensor. Is it `coins=`?")
        return self.integer(operator.index(size) if isinstance(size, Tensor) else size, wanted)


class Scheme(Algorithm, Protocol):
    """A KEM, or a signature scheme."""

    @property
    def name(self) -> str: ...

    @property
    def title(self) -> str: ...

    @property
    def sizes(self) -> Any:
        """A named tuple of lengths in bytes. It starts with those of the two keys, and of what is sent."""

    def keygen(self, coins: Tensor, /) -> tuple[Tensor, Tensor]: ...


AnyScheme = TypeVar("AnyScheme", bound=Scheme)


class SchemeChecks(Checks, Generic[AnyScheme]):
    """The checks of a call whose arguments have a scheme's sizes."""

    family: ClassVar[Sequence[Scheme]]  # the schemes that one might be taken for

    def __init__(self, scheme: AnyScheme, call: str) -> None:
        super().__init__(f"{scheme.title} {call}")
        self.scheme = scheme

    def bytes(self, value: object, field: str) -> Tensor:
        """`value` must be rows of the field of `sizes` with this name."""
        return self.strings(value, "coins" if field.endswith("coins") else field, getattr(self.scheme.sizes, field))

    def length_hint(self, name: str, length: int) -> str:
        """Names what has this length, if anything does."""
        if name in ("coins", "mu") or not hasattr(self.scheme.sizes, name):
            return ""
        for other in self.family:
            if getattr(other.sizes, name) == length:
                article = "an" if other.title.startswith(("E", "ML", "NT", "X")) else "a"
                return (
                    f"\nThat is the length of {article} {other.title} {name.replace('_', ' ')}; "
                    "check that both sides use the same parameter set."
                )
        for field in self.scheme.sizes._fields[:3]:
            if getattr(self.scheme.sizes, field) == length:
                return f"\nThat is the length of a {field.replace('_', ' ')}; check the order of the arguments."
        if name == "secret_key" and length == self.scheme.sizes.keygen_coins:
            return "\nThat is the length of a key's seed; expand it with keygen(coins=seed)."
        return ""
