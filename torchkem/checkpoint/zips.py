"""The signature of a zip from `torch.save`. It lies in a gap before the central directory, where no reader looks."""

import json
import struct
from collections.abc import Sequence

from torch import Tensor

from torchkem.age.decrypt import Decryptor
from torchkem.checkpoint.index import LENGTH_BYTES, MAX_INDEX_BYTES, METADATA
from torchkem.checkpoint.signed import blank_digests, checked_size, start_hashing
from torchkem.errors import SignatureError
from torchkem.host import to_bytes, to_tensor
from torchkem.ops.bytes import DIGEST_BYTES
from torchkem.signing import SigningKey, VerifyingKey, documents
from torchkem.signing.verifier import Verifier, decode_digests, digests_of, piece_count

# The three records that end a zip64 file, each with its mark and an offset that the gap moves.
END = struct.Struct("<4s44sQ4s4sQ4s4s12sI2s")


def directory_offset(end: bytes) -> int | None:
    """From a file's last bytes, if it ends as torch's do."""
    fields = END.unpack(end.rjust(END.size)[-END.size :])
    return fields[2] if (fields[0], fields[3], fields[7]) == (b"PK\6\6", b"PK\6\7", b"PK\5\6") else None


def signed(records: Sequence[Tensor], directory: bytes, signer: SigningKey) -> list[Tensor]:
    """The zip's bytes, from all that precede its central directory, and the rest."""
    runs = [*(run for run in records if run.nbytes), to_tensor(directory)]
    document = {METADATA: {"format": "zip"}, "sizes": [run.nbytes for run in runs]}
    text = json.dumps(document, separators=(",", ":")).encode()
    size = checked_size(documents.extended(text, signer, blank_digests(runs)))

    fields, gap = list(END.unpack(directory[-END.size :])), size + LENGTH_BYTES
    fields[2], fields[5], fields[9] = fields[2] + gap, fields[5] + gap, min(fields[2] + gap, 2**32 - 1)
    runs[-1] = to_tensor(directory[: -END.size] + END.pack(*fields))

    text = documents.signed(documents.extended(text, signer, start_hashing(runs)()), signer, documents.ZIP)
    return [*runs[:-1], to_tensor(text + size.to_bytes(LENGTH_BYTES, "little")), runs[-1]]


def verifier(decryptor: Decryptor, trusted: Sequence[VerifyingKey]) -> Verifier:
    """Of the whole file, which must be able to seek."""

    def before(end: int | None, count: int) -> bytes:
        if end is None or not count <= end <= (decryptor.size or 0):
            raise documents.unsigned()
        return to_bytes(decryptor.read(end - count, end))

    if not decryptor.can_seek or (size := decryptor.size) is None:
        raise ValueError("the signature of a torch.save file is at its end, so checking it needs a file that can seek.")
    offset = directory_offset(before(size, END.size))
    if (length := int.from_bytes(stored_length := before(offset, LENGTH_BYTES), "little")) > MAX_INDEX_BYTES:
        raise documents.unsigned()
    documents.check_signature(trusted, documents.ZIP, text := before(offset and offset - LENGTH_BYTES, length))

    match documents.parsed(text):
        case {"__metadata__": {documents.DIGESTS: digests}, "sizes": [*records, last] as sizes} if (
            all(type(one) is int and one > 0 for one in sizes) and sum(sizes) + length + LENGTH_BYTES == size
        ):
            digests, cut = decode_digests(digests, sizes), -DIGEST_BYTES * piece_count(last)
            with_gap = digests[:cut] + digests_of(text + stored_length) + digests[cut:]
            return Verifier(decryptor, 0, [*records, length + LENGTH_BYTES, last], with_gap)
    raise SignatureError("the file was changed after it was signed: its length is not the one that was signed.")
