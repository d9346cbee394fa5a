"""Reading that hashes what it decrypts, in the memory that it returns, and compares that with signed digests."""

import base64
import bisect
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress

from torch import Tensor

from torchkem import ops
from torchkem.age.decrypt import Decryptor, Destination, cut_short
from torchkem.errors import SignatureError
from torchkem.host import to_bytes, to_tensor
from torchkem.ops.bytes import DIGEST_BYTES, PIECE_BYTES
from torchkem.signing.documents import expecting_signature

_SCRATCH_BYTES = 20 << 20  # a longer read that cuts a piece takes scratch only for its two ends


def piece_count(size: int) -> int:
    return -(-size // PIECE_BYTES)


def digests_of(data: bytes) -> bytes:
    return to_bytes(ops.blake3_pieces([to_tensor(data)]))


def decode_digests(text: object, sizes: Iterable[int]) -> bytes:
    """Those of runs of bytes with these sizes."""
    with suppress(ValueError):
        if isinstance(text, str):
            digests = base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
            if len(digests) == DIGEST_BYTES * sum(map(piece_count, sizes)):
                return digests
    raise SignatureError("the file does not have one digest for each MiB of its tensors.")


class Verifier(Decryptor):
    """The same file, as runs of bytes from `begin` on. Each run is cut into pieces from its own start."""

    unit = PIECE_BYTES

    def __init__(self, decryptor: Decryptor, begin: int, sizes: Iterable[int], digests: bytes) -> None:
        vars(self).update(vars(decryptor))
        runs = list(filter(None, sizes))
        self._bounds = list(itertools.accumulate(runs, initial=begin))
        self._pieces_before, self._digests = list(itertools.accumulate(map(piece_count, runs), initial=0)), digests

    @contextmanager
    def reading(
        self,
        destination: Destination,
        begin: int,
        end: int,
        advance: Callable[[int], object] = lambda _: None,
        tensors: int = 1,
    ) -> Iterator[None]:
        """Each tensor must be whole pieces of one run. After any error, all that were reached hold zeros."""
        reached: list[Tensor] = []

        def noting(low: int, high: int) -> tuple[Sequence[Tensor], int]:
            found = destination(low, high)
            reached.extend(found[0])
            return found

        try:
            with expecting_signature(True), super().reading(noting, begin, end, advance, tensors):
                found = ops.blake3_pieces(destination(begin, end)[0]) if begin < end else None
                yield
            if found is not None:
                self._compare(to_bytes(found), begin, end)
        except BaseException:
            if reached:
                ops.wipe(list({id(tensor): tensor for tensor in reached}.values()))
            raise

    def read_into(self, out: Tensor, begin: int) -> None:
        row, end = out.view(-1), begin + out.numel()
        if begin == end:
            return
        (_, low, after_first), (_, before_last, high) = self._piece_at(begin), self._piece_at(end - 1)
        if (low, high) == (begin, end):
            cuts = self._bounds[bisect.bisect_right(self._bounds, begin) : bisect.bisect_left(self._bounds, end)]
            parts = row.tensor_split([cut - begin for cut in cuts])
            with self.reading(lambda *_: (parts, begin), begin, end):
                pass
        elif high - low <= _SCRATCH_BYTES:
            row.copy_(self.read(low, high)[begin - low : end - low])
        else:
            for start, stop in itertools.pairwise([begin, after_first, before_last, end]):
                self.read_into(row[start - begin : stop - begin], start)

    def window(self, chunk: int, count: int) -> Tensor:
        begin, end = (min(at * Decryptor.unit, self._bounds[-1]) for at in (chunk, chunk + count))
        return self.read(begin, end)

    def in_order(self) -> Iterator[Tensor]:
        """All the runs, in enough whole pieces at a time to share among threads. The file must end with them."""
        begin, last = self._bounds[0], self._bounds[-1]
        while begin < last:
            end = self._piece_at(min(begin + _SCRATCH_BYTES, last) - 1)[2]
            plain, begin = self.read(begin, end), end
            self.read_ahead(end)
            yield plain
        if self.size != last:
            raise cut_short()

    def _piece_at(self, position: int) -> tuple[int, int, int]:
        """Its number, and where it begins and ends."""
        if not 0 <= (run := bisect.bisect_right(self._bounds, position) - 1) < len(self._bounds) - 1:
            raise SignatureError(f"no digest covers byte {position} of the file's plaintext.")
        number, offset = divmod(position - self._bounds[run], PIECE_BYTES)
        begin = position - offset
        return self._pieces_before[run] + number, begin, min(begin + PIECE_BYTES, self._bounds[run + 1])

    def _compare(self, found: bytes, begin: int, end: int) -> None:
        first, last = self._piece_at(begin)[0], self._piece_at(end - 1)[0]
        if found != self._digests[first * DIGEST_BYTES : (last + 1) * DIGEST_BYTES]:
            raise SignatureError(
                f"the file was changed after it was signed: between bytes {begin} and {end} of its plaintext, "
                "a tensor does not match its digest."
            )
