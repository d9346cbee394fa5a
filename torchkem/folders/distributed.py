"""A checkpoint of `torchkem.dcp`, as files. That package is slow to import, so most folders do without it."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from torch import Tensor

from torchkem.age.decrypt import Decryptor
from torchkem.age.encrypt import Encryptor
from torchkem.age.keys import Identity, Recipient
from torchkem.checkpoint import saving
from torchkem.checkpoint.index import with_length
from torchkem.checkpoint.loading import read_text
from torchkem.checkpoint.plaintext import Pieces, Plaintext
from torchkem.dcp_names import INDEX, new_name
from torchkem.folders.copying import Copy, naming
from torchkem.memory import CPU
from torchkem.signing.documents import Check
from torchkem.storage import Place


class Checkpoint:
    def __init__(self, directory: Place, identities: Sequence[Identity], check: Check | None = None) -> None:
        from torchkem.dcp.reader import read_index

        self._directory, self._identities, self._verified = directory, list(identities), bool(check)
        with naming(directory):
            self._index = read_index(directory, self._identities, check)
        self.names = [shard.name for shard in self._index.shards]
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

        shard = self._index.shards[rank]
        with naming(self._directory), open_shard(self._directory, shard, self._identities, self._verified) as file:
            yield file.windows()

    def write_index(self, target: Place, fingerprints: Iterator[bytes], recipients: Sequence[Recipient]) -> None:
        """Of the copies. It takes a fingerprint for each."""
        from torchkem.dcp import index

        shards = list(map(index.Shard, self.new_names, fingerprints))
        if any(shard.digest for shard in self._index.shards):  # to stay signed, it must keep its other bytes
            with naming(file := self._directory / INDEX), file.reading(cached=False) as source:
                text = read_text(old := Decryptor(source, self._identities, CPU))
                start = with_length(index.with_places(text, self._index.shards, shards))
                plaintext = Pieces(start, [old.read(len(start), old.size or 0)])
        else:
            plaintext = Plaintext(index.encode(self._index._replace(shards=shards)), None)
        saving.write(plaintext, Encryptor(recipients), target)

    @contextmanager
    def claimed(self, draft: Place) -> Iterator[Callable[[], None]]:
        """Gives the function that lands this draft of the index as a save would, and removes the old shards."""
        from torchkem.dcp.directory import Claim

        claim = Claim(self._directory, time.monotonic_ns())
        try:
            yield lambda: claim.land(draft.move, self.new_names)
        finally:
            claim.release()
