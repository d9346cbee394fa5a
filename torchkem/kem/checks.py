"""The checks that only a KEM's calls need."""

from collections.abc import Callable

from torch import Tensor

from torchkem import ops
from torchkem.batch import running
from torchkem.batch.broadcasting import as_rows
from torchkem.batch.checks import Checks, failed_rows
from torchkem.errors import InvalidKeyError
from torchkem.kem.registry import SCHEMES
from torchkem.kem.scheme import Scheme, Sizes
from torchkem.slicing import without_repeats


def verdicts(scheme: Scheme, key: Tensor, field: str) -> Tensor:
    """bool [..., 1], for the distinct keys."""
    is_valid = getattr(scheme, f"is_valid_{field}")
    return running.map_rows(scheme, lambda rows: [is_valid(rows)], without_repeats(key))[0]


class KemChecks(Checks):
    def __init__(self, scheme: Scheme, call: str) -> None:
        super().__init__(f"{scheme.title} {call}")
        self.scheme = scheme

    def bytes(self, value: object, field: str) -> Tensor:
        """`value` must be rows of the field of `Sizes` with this name."""
        return self.strings(value, "coins" if field.endswith("coins") else field, getattr(self.scheme.sizes, field))

    def with_valid_keys(self, key: Tensor, field: str, work: Callable[[], list[Tensor]]) -> list[Tensor]:
        """Queues the standard's check of `key`, and waits for it only after `work` has been queued too."""
        fault = getattr(self.scheme, f"{field}_fault")
        if fault is None:
            return work()
        self.may_wait(key, "keys", "\nPass check_keys=False, or capture a module that was prepared beforehand.")
        valid = verdicts(self.scheme, key, field)
        results = work()
        if not ops.all_true(as_rows(valid)):
            ops.wipe(results)
            valid = valid.squeeze(-1).expand(key.shape[:-1])
            hint = "\nis_valid_public_key tells which rows to drop." if field == "public_key" and valid.dim() else ""
            raise InvalidKeyError(f"{self.where}: {field} is invalid{failed_rows(valid)}: {fault}.{hint}")
        return results

    def length_hint(self, name: str, length: int) -> str:
        """Names what has this length, if anything does."""
        if name == "coins":
            return ""
        for other in SCHEMES:
            if getattr(other.sizes, name) == length:
                article = "an" if other.title.startswith(("E", "ML", "NT", "X")) else "a"
                return (
                    f"\nThat is the length of {article} {other.title} {name.replace('_', ' ')}; "
                    "check that both sides use the same parameter set."
                )
        for field in Sizes._fields[:3]:
            if getattr(self.scheme.sizes, field) == length:
                return f"\nThat is the length of a {field.replace('_', ' ')}; check the order of the arguments."
        if name == "secret_key" and length == self.scheme.sizes.keygen_coins:
            return "\nThat is the length of a key's seed; expand it with keygen(coins=seed)."
        return ""
