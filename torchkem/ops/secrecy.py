"""Where a secret turns public."""

from torch import Tensor


def declassify(tensor: Tensor, reason: str) -> Tensor:
    """`tensor`, which comes from a secret but may now decide a branch or an address.

    It does nothing here. The checks in `tests/assurance/` replace it, and report every such use that lacks it.
    """
    return tensor
