"""Signed JSON. The signature stands at a fixed place and covers every later byte, so it is checked before any parsing.

docs/file-format.md has the bytes.
"""

import base64
import functools
import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from torchkem.errors import ChangedFileError, CorruptFileError, SignatureError
from torchkem.signing.keys import SIGNATURE_BYTES, SigningKey, VerifyingKey

KEYS = SIGNATURE, SIGNER, DIGESTS = "torchkem.signature", "torchkem.signer", "torchkem.digests"
# Each kind of document has its context, so that none passes for another.
CHECKPOINT, ZIP, FOLDER = (b"torchkem/%b/v1" % kind for kind in (b"checkpoint", b"zip", b"folder"))

OPENING = b'{"__metadata__":{'
_START = b'%b"%b":"' % (OPENING, SIGNATURE.encode())
_MESSAGE_AT = len(_START) + SIGNATURE_BYTES * 4 // 3
_SIGNED = re.compile(rb'%b([A-Za-z0-9+/]{%d})"' % (re.escape(_START), _MESSAGE_AT - len(_START)))
_CLAIM = re.compile(rb'","%b":"([\w-]{1,20}:[0-9a-f]{64})"' % SIGNER.encode())

Check = Callable[[bytes], None]  # raises SignatureError, unless the reader has reason to trust this document


def extended(text: bytes, signer: SigningKey | None, digests: bytes | None = None) -> bytes:
    """With the digests, and a blank for the signature. `text` is OPENING, at least one member, and the rest."""
    members = [] if digests is None else [(DIGESTS, base64.b64encode(digests))]
    if signer:
        members[:0] = (
            (SIGNATURE, b"A" * (_MESSAGE_AT - len(_START))),
            (SIGNER, signer.verifying_key.fingerprint.encode()),
        )
    added = b"".join(b'"%b":"%b",' % (key.encode(), value) for key, value in members)
    return b"".join([OPENING, added, b" " * (-len(added) % 16), text[len(OPENING) :]])  # tensors keep their alignment


def signed(text: bytes, signer: SigningKey, context: bytes, covered: bytes | None = None) -> bytes:
    """Fills that blank. `covered` is the text as a reader will check it, if that differs."""
    signature = signer._sign((covered or text)[_MESSAGE_AT:], context)
    return b"".join([_START, base64.b64encode(signature), text[_MESSAGE_AT:]])


def is_signed(text: bytes) -> bool:
    """Whether it has a signature, right or wrong."""
    return text.startswith(_START)


def parsed(text: bytes) -> object:
    """Of a document that has passed its check. None if it is not JSON."""
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    return None


def unsigned() -> SignatureError:
    return SignatureError("the file is not signed. Its writer must pass signer=, or --sign.")


def check_signature(trusted: Sequence[VerifyingKey], context: bytes, text: bytes) -> None:
    if not (found := _SIGNED.match(text)):
        raise unsigned()
    signature, message = base64.b64decode(found[1]), text[_MESSAGE_AT:]
    if any(key._accepts(signature, message, context) for key in trusted):
        return
    # The file's own word on its signer only chooses the message.
    if (claim := _CLAIM.match(message)) and (name := claim[1].decode()) not in [key.fingerprint for key in trusted]:
        raise SignatureError(f"the file is not signed by a trusted key. It says that its signer is {name}.")
    raise SignatureError("the file's signature is wrong: it was changed after it was signed.")


def signed_by(trusted: Sequence[VerifyingKey] | None) -> Check | None:
    """The check of a checkpoint's index, if there is to be one."""
    return None if trusted is None else functools.partial(check_signature, trusted, CHECKPOINT)


@contextmanager
def expecting_signature(trusted: object) -> Iterator[None]:
    """If anything is `trusted`, damage is a SignatureError too, since nothing tells it from forgery."""
    try:
        yield
    except CorruptFileError as error:
        if not trusted:
            raise
        raise ChangedFileError(*error.args) from None
