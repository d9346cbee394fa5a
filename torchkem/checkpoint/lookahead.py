"""Most callers of `safe_open` take every tensor, one call at a time. Without a guess at the next, reads would stall."""

import itertools
from collections.abc import Iterator, Mapping

from torchkem.age.decrypt import Decryptor
from torchkem.age.encrypt import ranges, window_bytes
from torchkem.checkpoint.index import Entry
from torchkem.ops.ciphers import CHUNK_BYTES

_MOST_WINDOWS, _MOST_TENSORS = 8, 16
_LEAST_BYTES = 1 << 20  # a smaller tensor is read when it is asked for


def in_file_order(entries: Mapping[str, Entry]) -> list[str]:
    return sorted(entries, key=lambda name: (entries[name].begin, entries[name].end))


class Lookahead:
    """Follows a caller who goes by name or by offset. It fetches no more ahead than that caller has already taken."""

    def __init__(self, entries: Mapping[str, Entry]) -> None:
        self._entries = entries
        self._orders: list[dict[str, str]] = []  # each name's successor
        self._last: str | None = None
        self._taken = 0

    def before(self, name: str, decryptor: Decryptor) -> None:
        """Comes before the whole tensor is read."""
        last, self._last = self._last, name
        if last is None:
            return
        if not self._orders:
            orders = sorted(self._entries), in_file_order(self._entries)
            self._orders = [dict(itertools.pairwise(names)) for names in orders]
        if order := next((order for order in self._orders if order.get(last) == name), None):
            self._taken += self._entries[last].end - self._entries[last].begin
            if self._taken >= _LEAST_BYTES:
                decryptor.prefetch(self._windows(name, order, window_bytes(decryptor.device)))
        else:
            self._taken = 0

    def _windows(self, name: str, order: Mapping[str, str], step: int) -> Iterator[tuple[int, int]]:
        """As the decryptor will ask for them."""
        room = min(self._taken, _MOST_WINDOWS * step)
        for _ in range(_MOST_TENSORS):
            entry = self._entries[name]
            if entry.end - entry.begin >= _LEAST_BYTES:
                for begin, end in ranges(entry.begin - entry.begin % CHUNK_BYTES, entry.end, step):
                    if room <= 0:
                        return
                    room -= end - begin
                    yield begin, end
            if name not in order:
                return
            name = order[name]
