"""The text at the start of an age file: a stanza per recipient, and a MAC."""

import binascii
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from torchkem.age.file_key import has_low_order
from torchkem.errors import EMPTY, CorruptFileError

INTRO = b"age-encryption.org/v1\n"
MAX_STANZAS = 1024
MAX_LINE_BYTES = MAX_BODY_BYTES = 64 << 10
MAX_HEADER_BYTES = 32 << 20  # the most recipients of the largest scheme take 29 MiB
READ_BYTES = 8192

_COLUMNS = 64
_STANZA_LINE = re.compile(r"->(?: [!-~]++)++")
_FULL_LINES = re.compile(rb"(?:.{%d}\n)++" % _COLUMNS)

# What else people pass as an encrypted file, by how it starts.
_MISTAKES = {
    rb"\Z": EMPTY,
    rb"(?i).*-----\s*BEGIN AGE": "this age file's ASCII armor is damaged: it must start with exactly the line "
    "-----BEGIN AGE ENCRYPTED FILE-----, after at most 1024 bytes of white space.",
    rb".{0,3}-\0-\0-\0-\0-\0B": "this ASCII-armored file was saved as UTF-16. Convert it to UTF-8.",
    rb"age-encryption.org/v1\r|\xef\xbb\xbfage-|\xff\xfea\0g\0e\0-": "this age file was damaged by being treated as "
    "text (its line ends or its encoding changed). Copy it again in binary mode; in PowerShell, use -o and not >.",
    rb"age-encryption.org/v[2-9]": "this file is in a newer age format. Upgrade torchkem.",
    rb"version https://git-lfs": "this is a Git LFS pointer, not the file itself. Run `git lfs pull`.",
    rb"....\0\0\0\0\{": "this is a plain safetensors file, not an encrypted one. "
    "Open it with safetensors, or encrypt it with `torchkem encrypt`.",
    rb"PK\x03\x04|\x80[\x02-\x05]": "this is a torch.save file (a zip or a pickle), not an encrypted one. "
    "Encrypt it with `torchkem encrypt`, or open it with torch.load outside torchkem.protect.",
    rb"# created:|AGE-SECRET-KEY-|AGE-PLUGIN-|age1": "this is a key file, not an encrypted one. Check the arguments.",
    rb"": "this is not an age file, or its first line is damaged.",
}


class Stanza(NamedTuple):
    kind: str
    arguments: Sequence[str]
    body: bytes

    def expect(self, arguments: int, body_bytes: int) -> "Stanza":
        if len(self.arguments) != arguments:
            raise damaged(f"a recipient of kind {self.kind} has the wrong number of arguments")
        self._sized(self.body, body_bytes)
        return self

    def argument(self, size: int) -> bytes:
        """The first one, decoded."""
        return self._sized(decode_base64(self.arguments[0]), size)

    def share(self, size: int) -> bytes:
        """The same, where it ends in an X25519 point."""
        if has_low_order(share := self.argument(size)):
            raise damaged("an X25519 share has low order")
        return share

    def _sized(self, part: bytes, size: int) -> bytes:
        if len(part) != size:
            raise damaged(f"a recipient of kind {self.kind} has the wrong length")
        return part


class Header(NamedTuple):
    stanzas: list[Stanza]
    authenticated: bytes  # what the MAC covers
    mac: bytes
    size: int
    following: bytes  # what was read past its end


def encode_base64(data: bytes | bytearray) -> str:
    return binascii.b2a_base64(data, newline=False).decode().rstrip("=")


def decode_base64(text: str) -> bytes:
    with suppress(ValueError):
        if encode_base64(data := binascii.a2b_base64(text + "==")) == text:  # which also finds what decoding skips
            return data
    raise damaged("it has invalid base64")


def damaged(reason: str) -> CorruptFileError:
    return CorruptFileError(f"the file's header is damaged: {reason}.")


def write(stanzas: Sequence[Stanza], mac_of: Callable[[bytes], bytes]) -> bytes:
    lines = []
    for stanza in stanzas:
        body = encode_base64(stanza.body)
        lines.append(" ".join(["->", stanza.kind, *stanza.arguments]))
        lines += [body[start : start + _COLUMNS] for start in range(0, len(body) + 1, _COLUMNS)]
    authenticated = INTRO + "\n".join([*lines, "---"]).encode()
    return authenticated + f" {encode_base64(mac_of(authenticated))}\n".encode()


def read(read_at: Callable[[int, int], bytes], start: bytes | None = None) -> Header:
    """`read_at(offset, size)` gives the file's bytes, and fewer only at its end. `start` is its first READ_BYTES."""
    lines = _Lines(read_at, read_at(0, READ_BYTES) if start is None else start)
    stanzas: list[Stanza] = []
    while not (line := lines.next()).startswith("--- "):
        if not _STANZA_LINE.fullmatch(line):
            raise damaged("a line is neither a recipient nor the MAC")
        if len(stanzas) == MAX_STANZAS:
            raise CorruptFileError(f"the file has more than the limit of {MAX_STANZAS} recipients.")
        _, kind, *arguments = line.split(" ", 4)  # no known kind has three arguments, and a line may have 32,000
        stanzas.append(Stanza(kind, arguments, lines.body()))

    mac = decode_base64(line[4:])
    if not stanzas or len(mac) != 32:
        raise damaged("it has no recipient, or its MAC has the wrong length")
    size = lines.position
    return Header(stanzas, bytes(lines.seen[: size - len(line) + 2]), mac, size, bytes(lines.seen[size:]))


class _Lines:
    def __init__(self, read_at: Callable[[int, int], bytes], start: bytes) -> None:
        self.read_at, self.seen = read_at, bytearray(start)
        self.position = len(INTRO)
        if not self.seen or not INTRO.startswith(self.seen[: len(INTRO)]):
            raise CorruptFileError(next(say for start, say in _MISTAKES.items() if re.match(start, self.seen, re.S)))

    def next(self) -> str:
        while (end := self.seen.find(b"\n", self.position, self.position + MAX_LINE_BYTES + 1)) < 0:
            if len(self.seen) - self.position > MAX_LINE_BYTES:
                raise damaged(f"a line is over the limit of {MAX_LINE_BYTES} bytes")
            if len(self.seen) > MAX_HEADER_BYTES:
                raise damaged(f"it is over the limit of {MAX_HEADER_BYTES >> 20} MiB")
            if not (more := self.read_at(len(self.seen), READ_BYTES)):
                raise CorruptFileError("the file is cut short, inside its header.")
            self.seen += more
        line, self.position = self.seen[self.position : end], end + 1
        return line.decode("latin-1")

    def body(self) -> bytes:
        start = self.position
        while len(line := self.next()) == _COLUMNS:
            if more := _FULL_LINES.match(self.seen, self.position):  # a line at a time would take seconds
                self.position = more.end()
            if (self.position - start) // (_COLUMNS + 1) * _COLUMNS * 3 // 4 > MAX_BODY_BYTES:
                raise damaged(f"a recipient's part is over the limit of {MAX_BODY_BYTES} bytes")
        if len(line) > _COLUMNS:
            raise damaged("a line of base64 is too long")
        return decode_base64(self.seen[start : self.position].replace(b"\n", b"").decode("latin-1"))
