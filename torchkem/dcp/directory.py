"""A checkpoint's directory: how one save takes the place of others.

Saves may overlap, on file systems with no locks. Each leaves a claim as it starts. To land, it writes a draft of the
index, checks that its claim is still there, and renames the draft. Before that rename it removes the claims that it
saw as it started, and then their drafts. Such an earlier save has by then either landed, or can no longer: its check
or its rename fails. So its shards are safe to remove, once the new index has been read back.
"""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress

from torchkem.age.key_file import refuse_to_replace_keys
from torchkem.dcp_names import INDEX, PART, UNDER_WAY, new_name
from torchkem.processes import PerProcess
from torchkem.storage import Location, Options, Place, place_of

_COMPARED_BYTES = 4096  # of an index, whose header is random

# By directory.
_LOCKS: PerProcess[dict[str, threading.RLock]] = PerProcess(dict)
_LAST_CALLED: PerProcess[dict[str, int]] = PerProcess(dict)  # when its newest save was called


def directory_at(location: Location, options: Options) -> Place:
    if not str(directory := place_of(location, options)):
        raise ValueError("a checkpoint's directory must be a path or a URL, got an empty string.")
    return directory.pinned()


def parts_in(directory: Place) -> set[str]:
    """The shards and drafts that some save has written."""
    return set(filter(PART.fullmatch, directory.names()))


class Claim:
    """One save's right to land."""

    def __init__(self, directory: Place, called: int) -> None:
        self._directory, self._draft = directory, directory / (draft := new_name("index"))
        self._claim = directory / draft.replace(".age", ".claim")
        with _LOCKS().setdefault(key := directory.key(), threading.RLock()):
            if _LAST_CALLED().get(key, 0) > called:  # an async_save's thread may start after a later call's
                raise self._overtaken()
            _LAST_CALLED()[key] = called
            # In this order, since a save has its claim before any of its parts.
            self._earlier_parts = parts_in(directory)
            self._earlier_saves = {found[1] for found in map(UNDER_WAY.fullmatch, directory.names()) if found}
            with self._claim.writing():
                pass

    def check(self) -> None:
        if self._claim.size() is None:
            raise self._overtaken()

    def land(self, write_index: Callable[[Place], object], shards: Sequence[str]) -> None:
        index = self._directory / INDEX
        refuse_to_replace_keys(index)
        write_index(self._draft)
        try:
            written = self._draft.start(_COMPARED_BYTES)
            self.check()
            for stem in self._earlier_saves:
                (self._directory / f"{stem}.claim").remove()
                (self._directory / f"{stem}.age").remove()
            self._draft.move(index)
            if index.start(_COMPARED_BYTES) != written:
                raise OSError(f"{index} is not the file that was just written there. Nothing was removed.")
        except OSError:
            self.check()  # which names the likelier cause
            raise
        for name in self._earlier_parts.difference(shards):
            (self._directory / name).remove()

    def release(self) -> None:
        with suppress(OSError):  # the next save removes them, and an error here must not hide another
            self._draft.remove()
            self._claim.remove()

    def _overtaken(self) -> FileNotFoundError:
        return FileNotFoundError(
            f"a later save to {self._directory} has overtaken this one: one save must end before the next starts."
        )
