"""Reading age's ASCII armor: a whole file in base64, 64 characters to a line, between a BEGIN and an END line."""

import base64
import os
import re
from contextlib import suppress

from torchkem.age import header
from torchkem.errors import CorruptFileError
from torchkem.storage.sources import Source
from torchkem.storage.streams import source_of

MAX_BLANK_BYTES = 1024  # before it, and after it
START_BYTES = MAX_BLANK_BYTES + 64

_LINES = 16384  # to a block. With LF alone its read goes as many bytes too far, which a pipe must still remember
_BLOCK_BYTES = 48 * _LINES
_BEGIN = re.compile(rb"(?:\xef\xbb\xbf)?\s{0,%d}-----BEGIN AGE ENCRYPTED FILE-----\r?\n" % MAX_BLANK_BYTES)
_FULL_LINES = re.compile(rb"(?:[A-Za-z0-9+/]{64}\r?\n){0,%d}+" % _LINES)
_ENDING = re.compile(rb"(?:(\S{4,64})\r?\n)?-----END AGE ENCRYPTED FILE-----\s{0,%d}" % MAX_BLANK_BYTES)


def is_age(start: bytes) -> bool:
    """Whether a file that starts with these START_BYTES is an age file, with armor or without."""
    return start.startswith(header.INTRO) or _BEGIN.match(start) is not None


def read_header(source: Source) -> tuple[Source, header.Header]:
    """The file without any armor, and its header."""
    start = source.read_bytes(0, header.READ_BYTES)
    if begin := _BEGIN.match(start):
        source = source_of(_Decoded(source, begin.end()), seeking=True)
        start = source.read_bytes(0, header.READ_BYTES)
    return source, header.read(source.read_bytes, start)


class _Decoded:
    """A file object. Lines may end in LF or CRLF, so only reading a block shows where the next one starts."""

    def __init__(self, source: Source, start: int) -> None:
        self._source, self._starts, self._position = source, [start], 0
        self._last = -1, b""

    def seekable(self) -> bool:
        return self._source.size is not None

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> None:
        if whence == os.SEEK_END:
            while len(last := self._block(len(self._starts) - 1)) == _BLOCK_BYTES:
                pass
            offset += (len(self._starts) - 1) * _BLOCK_BYTES + len(last)
        self._position = offset

    def read(self, size: int) -> bytes:
        number, skip = divmod(self._position, _BLOCK_BYTES)
        data = self._block(number)[skip : skip + size] if number < len(self._starts) else b""
        self._position += len(data)
        return data

    def _block(self, number: int) -> bytes:
        if number != self._last[0]:
            start = self._starts[number]
            # Longer than any ending, so that one that matches is also the file's end.
            text = self._source.read_bytes(start, 66 * _LINES + 2 * MAX_BLANK_BYTES)
            end = len(_FULL_LINES.match(text)[0])  # type: ignore[index]
            data = base64.b64decode(text[:end])
            if len(data) < _BLOCK_BYTES:
                data += _last_line(text[end:], start + end)
            elif number == len(self._starts) - 1:
                self._starts.append(start + end)
            self._last = number, data
        return self._last[1]


def _last_line(rest: bytes, offset: int) -> bytes:
    if ending := _ENDING.fullmatch(rest):
        with suppress(ValueError):
            if base64.b64encode(data := base64.b64decode(line := ending[1] or b"")) == line:
                return data
    cause = "is cut short" if re.fullmatch(rb"\S{0,64}\s*(-----END[ A-Z]*-{0,4})?", rest) else "is damaged"
    raise CorruptFileError(
        f"the file's ASCII armor {cause}, from byte {offset}. It must be lines of 64 base64 characters with no spaces "
        f"or blank lines, then the END line, then at most {MAX_BLANK_BYTES} bytes of white space. Copy it again."
    )
