"""Limits on a dict's keys and a set's members. Python's hashes of numbers are fixed, so they can be chosen to take
quadratic time.

Its hashes of text are random. So wherever numbers from a file index a dict of our own, they go in as text.

A caller's dict must come back as a real one, so its keys are checked before they go in. The check follows CPython's
probing, because no simpler one passes every dict that a release has stored. Usual keys and crowding ones can be equally
many and have distinct hashes, a limit on time would make loading depend on the machine, and a dict does not say how
long an insertion took.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

MAX_EQUAL_HASHES = 256
MAX_PROBES_PER_KEY = 2048  # on average. Millions of multiples of a power of two, the worst usual keys, take 150
MAX_SET_STEPS_PER_KEY = 64


def past_a_limit(keys: Sequence[object], in_set: bool = False) -> str | None:
    """The limit, if there is one."""
    if len(keys) <= MAX_EQUAL_HASHES or set(map(type, keys)) == {str}:
        return None
    hashes = [hash(key) % 2**64 for key in keys]
    as_text = list(map(str, hashes))
    if max(Counter(as_text).values()) > MAX_EQUAL_HASHES:
        return f"{MAX_EQUAL_HASHES} keys with one hash"
    if len(keys) <= MAX_PROBES_PER_KEY:
        return None
    # A repeated key takes no slot, so the count below would be of other tables than the dict's.
    if len(set(zip(as_text, keys, strict=True))) < len(keys):
        return "one entry for each key"
    # A dict grows through powers of two, to the first that has three slots for each key. A set goes on to four.
    most_bits = ((3 + in_set) * len(keys)).bit_length()
    for slots in (1 << bits for bits in range(MAX_PROBES_PER_KEY.bit_length(), most_bits + 1)):
        if in_set and _crowd_a_set(hashes[: 3 * slots // 5], slots):
            return f"{MAX_SET_STEPS_PER_KEY} collisions for each member"
        if not in_set and _probes(hashes[: 2 * slots // 3], slots) > MAX_PROBES_PER_KEY * len(keys):
            return f"{MAX_PROBES_PER_KEY} collisions for each key"
    return None


def _crowd_a_set(hashes: list[int], slots: int) -> bool:
    """A set looks at ten slots in a row, and then steps as a dict does."""
    taken, steps_left = bytearray(slots), MAX_SET_STEPS_PER_KEY * len(hashes)
    for unused_bits in hashes:
        slot = unused_bits % slots
        while (free := taken.find(0, slot, slot + (10 if slot + 9 < slots else 1))) < 0:
            unused_bits >>= 5
            slot, steps_left = (5 * slot + unused_bits + 1) % slots, steps_left - 1
        if steps_left < 0:
            return True
        taken[free] = 1
    return False


def _probes(hashes: list[int], slots: int) -> int:
    """The taken slots that CPython passes over as it fills a table, once each hash's 64 bits are used up.

    From there it steps from i to 5i + 1. `taken` is in the order of that cycle, so each such walk is one search.
    """
    cycle = np.full(slots, 5, np.uint64).cumprod() // 4 % slots  # (5^k - 1) / 4
    places = np.empty(slots, np.int64)
    places[cycle] = np.arange(slots)
    place, taken, total = places.data, bytearray(slots), 0
    for unused_bits in hashes:
        slot = unused_bits % slots
        while unused_bits and taken[place[slot]]:
            unused_bits >>= 5
            slot = (5 * slot + unused_bits + 1) % slots
        if (free := taken.find(0, place[slot])) < 0:
            free = taken.find(0)
        taken[free], total = 1, total + (free - place[slot]) % slots
    return total
