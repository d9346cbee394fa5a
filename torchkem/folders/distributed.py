"""A checkpoint of `torchkem.dcp`, as files. That package is slow to import, so most folders do without it."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from torch import Tensor

from torchkem.age.encrypt import Encryptor
from torchkem.age.keys import Identity, Recipient
from torchkem.checkpoint import saving
from torchkem.checkpoint.plaintext import Plaintext
from torchkem.dcp_names import new_name
from torchkem.folders.copying import Copy, naming
from torchkem.memory import CPU
from torchkem.storage import Place


class Checkpoint:
    def __init__(self, directory: Place, identities: Sequence[Identity]) -> None:
        from torchkem.dcp.reader import read_index

        self._directory, self._identities = directory, list(identities)
        with naming(directory):
            self._index = read_index(directory, self._identities)
        self.new_names = [new_name(f"rank{rank}") for rank in range(len(self._index.shards))]

    def shards(self, directory: Place | None = None, recipients: Sequence[Recipient] = ()) -> list[Copy]:
        """Each is checked against the index and, if there is a `directory`, copied there under its new name."""
        return [
            Copy(self._decrypted(rank), (self._directory / old.name).size(), directory and directory / new, recipients)
            for rank, (old, new) in enumerate(zip(self._index.shards, self.new_names, strict=True))
        ]

    @contextmanager
    def _decrypted(self, rank: int) -> Iterator[Iterable[Tensor]]:
        from torchkem.dcp.shards import open_shard

        with naming(self._directory), open_shard(self._directory, self._index.shards[rank], self._identities) as file:
            yield file.on(CPU).windows()

    def write_index(self, target: Place, fingerprints: Iterator[bytes], recipients: Sequence[Recipient]) -> None:
        """Of the copies. It takes a fingerprint for each."""
        from torchkem.dcp import index

        shards = list(map(index.Shard, self.new_names, fingerprints))
        saving.write(Plaintext(index.encode(self._index._replace(shards=shards)), None), Encryptor(recipients), target)

    @contextmanager
    def claimed(self, draft: Place) -> Iterator[Callable[[], None]]:
        """Gives the function that lands this draft of the index as a save would, and removes the old shards."""
        from torchkem.dcp.directory import Claim

        claim = Claim(self._directory, time.monotonic_ns())
        try:
            yield lambda: claim.land(draft.move, self.new_names)
        finally:
            claim.release()
