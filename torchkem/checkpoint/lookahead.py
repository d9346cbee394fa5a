"""Most callers of `safe_open` take every tensor, one call at a time. Without a guess at the next, reads would stall."""

import itertools
from collections.abc import Iterator, Mapping

from torchkem.age.decrypt import Decryptor
from torchkem.age.encrypt import ranges, window_bytes
from torchkem.checkpoint.index import Entry
from torchkem.ops.ciphers import CHUNK_BYTES

_MOST_WINDOWS, _MOST_TENSORS = 8, 16
_LEAST_BYTES = 1 << 20  # a smaller tensor is read when it is asked for

Window = tuple[str, int, int]  # a tensor's name, and a range of the plaintext


def in_file_order(entries: Mapping[str, Entry]) -> list[str]:
    return sorted(entries, key=lambda name: (entries[name].begin, entries[name].end))


class Lookahead:
    """Follows a caller who goes by name or by offset, and fetches no more ahead than that caller has taken in order.

    A wrong guess is kept until its tensor is asked for, so that nothing is downloaded twice.
    """

    def __init__(self, entries: Mapping[str, Entry]) -> None:
        self._entries = entries
        self._orders: list[dict[str, str]] = []  # each name's successor. The first is the one that last fitted
        self._last: str | None = None
        self._asked: set[str] = set()  # in this pass over the file
        self._fetched: list[Window] = []
        self._taken = 0

    def before(self, name: str, decryptor: Decryptor) -> None:
        """Comes before the whole tensor is read."""
        if name in self._asked:
            self._asked.clear()
        last, self._last = self._last, name
        if last is not None:
            self._fetched = self._extended([one for one in self._fetched if one[0] != last], last, name, decryptor)
            decryptor.prefetch(window[1:] for window in self._fetched)
        self._asked.add(name)

    def _extended(self, fetched: list[Window], last: str, name: str, decryptor: Decryptor) -> list[Window]:
        if not self._orders:
            orders = sorted(self._entries), in_file_order(self._entries)
            self._orders = [dict(itertools.pairwise(names)) for names in orders]
        if self._orders[0].get(last) != name:
            self._orders = self._orders[::-1]
        order, step = self._orders[0], window_bytes(decryptor.device)
        entry = self._entries[last]
        self._taken = self._taken + entry.end - entry.begin if order.get(last) == name else 0
        room = min(self._taken, _MOST_WINDOWS * step) - sum(end - begin for _, begin, end in fetched)
        for window in self._windows(name, order, step) if self._taken >= _LEAST_BYTES else ():
            if room <= 0:
                break
            if window not in fetched:
                fetched.append(window)
                room -= window[2] - window[1]
        return fetched

    def _windows(self, name: str, order: Mapping[str, str], step: int) -> Iterator[Window]:
        """As the decryptor will ask for them."""
        for _ in range(_MOST_TENSORS):
            entry = self._entries[name]
            if entry.end - entry.begin >= _LEAST_BYTES and name not in self._asked:
                yield from ((name, *span) for span in ranges(entry.begin - entry.begin % CHUNK_BYTES, entry.end, step))
            if name not in order:
                return
            name = order[name]
