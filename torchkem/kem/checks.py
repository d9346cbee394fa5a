"""The checks that only a KEM's calls need."""

from collections.abc import Callable

from torch import Tensor

from torchkem import ops
from torchkem.batch import running
from torchkem.batch.broadcasting import as_rows
from torchkem.batch.checks import SchemeChecks, failed_rows
from torchkem.errors import InvalidKeyError
from torchkem.kem.registry import SCHEMES
from torchkem.kem.scheme import Scheme
from torchkem.slicing import without_repeats


def verdicts(scheme: Scheme, key: Tensor, field: str) -> Tensor:
    """bool [..., 1], for the distinct keys."""
    is_valid = getattr(scheme, f"is_valid_{field}")
    return running.map_rows(scheme, lambda rows: [is_valid(rows)], without_repeats(key))[0]


class KemChecks(SchemeChecks[Scheme]):
    family = SCHEMES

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
