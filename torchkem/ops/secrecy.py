"""Where a secret turns public, and where it ends."""

from collections.abc import Callable

from torch import Tensor

from torchkem.eager import outside_graphs
from torchkem.ops.library import LIBRARY, define


def declassify(tensor: Tensor, reason: str) -> Tensor:
    """`tensor`, which comes from a secret but may now decide a branch or an address.

    It does nothing here. The checks in `tests/assurance/` replace it, and report every such use that lacks it.
    """
    return tensor


def _discard(secret: Tensor, result: Tensor) -> None:
    """Clears a secret that went into `result`. It claims to write both, or a compiler would drop it."""
    secret.zero_()


discard: Callable[[Tensor, Tensor], None] = define(
    "discard", "(Tensor(a!) secret, Tensor(b!) result) -> ()", lambda *_: None
)
LIBRARY.impl("discard", outside_graphs(_discard), "CompositeExplicitAutograd")
