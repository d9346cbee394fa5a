"""Finding the key in a file, and saying what else the file is. No message repeats any of the file."""

import base64
import re
import textwrap

from torchkem.errors import EMPTY, InvalidKeyError, OtherKindError
from torchkem.key_input import plain, text_of

PRIVATE, ENCRYPTED, PUBLIC = "PRIVATE KEY", "ENCRYPTED PRIVATE KEY", "PUBLIC KEY"
MAKE_ONE = "Make an ML-KEM key with `torchkem keygen --scheme ml-kem-768 --format pem`."
CERTIFICATE = "this is a certificate, not a key file. `openssl x509 -pubkey -noout` prints the public key in it."

# What else people pass as a key file, by what it holds.
_MISTAKES = {
    r"\A\s*\Z": EMPTY,
    r"\Aage-encryption\.org/|-----begin age": "this is an encrypted file, not a key.",
    r"(?m)^[ \t]*(age1|age-secret-key-|age-plugin-)": "this is an age key, which is for checkpoints. "
    "Read it with Identity.load or Recipient.load.",
    r"-----begin (new )?certificate request": "this is a certificate request, not a key file.",
    r"-----begin (trusted |x509 )?certificate": CERTIFICATE,
    r"-----begin rsa ": f"this is an RSA key. {MAKE_ONE}",
    r"-----begin ec ": f"this is an elliptic-curve (EC) key. {MAKE_ONE}",
    r"-----begin openssh |\A(ssh|ecdsa)-": f"this is an SSH key. {MAKE_ONE}",
    r"-----begin ": f"this PEM file has no block labelled {PRIVATE}, {ENCRYPTED} or {PUBLIC}.",
    r"\Aversion https://git-lfs": "this is a Git LFS pointer, not a key. Run `git lfs pull`.",
    r"\A[a-z0-9+/=\s]{64,}+\Z": "this is base64 or hex with no -----BEGIN line. Add a PEM file's first and last lines.",
    r"": "this is neither a PEM file nor a whole key in DER. If it is DER, copy it again in binary mode.",
}


def encode(label: str, der: bytes) -> str:
    lines = textwrap.wrap(base64.b64encode(der).decode(), 64)
    return "\n".join([f"-----BEGIN {label}-----", *lines, f"-----END {label}-----\n"])


def find_key(data: bytes) -> bytes | None:
    """The DER in the one private key's block, or else in the one public key's. Other text and blocks are skipped."""
    text = plain(text_of(data))
    for kind, labels in [("private", f"{PRIVATE}|{ENCRYPTED}"), ("public", PUBLIC)]:
        blocks = re.findall(rf"(?i)-----BEGIN ({labels})-----([^-]*)(-----END \1-----)?", text)
        if len(blocks) > 1:
            raise InvalidKeyError(f"the file holds {len(blocks)} {kind} keys. Give each a file of its own.")
        if blocks:
            _, body, end = blocks[0]
            if not end:
                raise InvalidKeyError("the key is cut short or damaged: its base64 is not followed by its END line.")
            return _decode(body)
    return None


def each_key(data: bytes) -> list[bytes]:
    """A file with several keys' blocks, as a file for each."""
    blocks = re.findall(r"(?is)-----BEGIN [A-Z ]{0,20}KEY-----.*?(?=-----BEGIN |\Z)", plain(text_of(data)))
    return [block.encode() for block in blocks] or [data]


def _decode(body: str) -> bytes:
    try:
        return base64.b64decode("".join(body.split()), validate=True)
    except ValueError:
        cause = "its line ends are spelled out as \\n" if "\\n" in body else "its base64 is invalid"
        raise InvalidKeyError(f"the key is damaged: {cause}. Copy it again.") from None


def not_a_key(data: bytes) -> InvalidKeyError:
    text = plain(text_of(data)).lower()
    return OtherKindError(next(say for pattern, say in _MISTAKES.items() if re.search(pattern, text)))
