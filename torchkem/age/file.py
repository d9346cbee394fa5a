"""`open`: any bytes, as a file object."""

import io
import operator
import os
import threading
import warnings
from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any, Literal, overload

import numpy as np
import torch

from torchkem import storage
from torchkem.age.decrypt import Decryptor
from torchkem.age.encrypt import Encryptor, sealed_size, window_bytes
from torchkem.age.key_file import refuse_to_replace_keys
from torchkem.age.keys import Identity, Recipient, one_or_several
from torchkem.eager import outside_graphs, refuse_recording
from torchkem.memory import CPU
from torchkem.ops.ciphers import CHUNK_BYTES
from torchkem.processes import PerProcess
from torchkem.storage import File, Options, Place, background
from torchkem.storage.streams import write_all

Recipients = Recipient | Iterable[Recipient] | None
Identities = Identity | Iterable[Identity] | None


@overload
def open(
    file: File, mode: Literal["rb"] = ..., *, identities: Identities, storage_options: Options = ...
) -> "Reader": ...


@overload
def open(file: File, mode: Literal["wb"], *, recipients: Recipients, storage_options: Options = ...) -> "Writer": ...


@outside_graphs
def open(
    file: File,
    mode: str = "rb",
    *,
    recipients: Recipients = None,
    identities: Identities = None,
    storage_options: Options = None,
) -> io.BufferedIOBase:
    """Opens an encrypted file of any bytes, such as a tar archive, to read or to write.

    Args:
        file: A path, an fsspec URL, or an open binary file that holds the encrypted bytes.
        mode: "rb" to read, or "wb" to write. For text, put an `io.TextIOWrapper` around the result.
        recipients: For "wb": the public key to encrypt to, or several.
        identities: For "rb": the secret key that opens the file, or several to try in order.
        storage_options: Options for the URL's fsspec file system. A path ignores them.

    Returns:
        An `io.BufferedIOBase`. One that reads gives only verified bytes, and can seek if `file` can. What is written
        to a path or a URL appears whole at `close`. An error in a `with` block, or never closing, leaves the old file.

    Raises:
        DecryptionError: No identity fits, or the file is damaged. Damage may show only in the read that meets it.
        TypeError: The keys that the mode needs are missing, or have the wrong type.
        ValueError: The mode is unknown or, as for `save`, `file` is a key file or the recipients cannot share a file.
        OSError, RuntimeError: As for `save` and `load`.

    Example:
        >>> identity = torchkem.Identity.generate()
        >>> with torchkem.open("notes.age", "wb", recipients=identity.recipient) as file:
        ...     file.write(b"hello")
        5
        >>> with torchkem.open("notes.age", "rb", identities=identity) as file:
        ...     file.read()
        b'hello'
    """
    if mode not in ("rb", "wb"):
        raise ValueError('the mode must be "rb" or "wb". For text, put an io.TextIOWrapper around the file.')
    if (recipients if mode == "wb" else identities) is None:
        raise TypeError(f'mode "{mode}" needs {"recipients" if mode == "wb" else "identities"}=.')
    located = storage.locate(file, storage_options)
    if mode == "wb":
        return Writer(located, one_or_several(recipients, Recipient))
    return Reader(located, one_or_several(identities, Identity))


class _Handle(io.BufferedIOBase):
    def __init__(self) -> None:
        self._resources, self._lock, self._position = ExitStack(), PerProcess(threading.RLock), 0

    def tell(self) -> int:
        self._expect_open()
        return self._position

    def _expect_open(self) -> None:
        if self.closed:
            raise ValueError("the file is closed.")


class Writer(_Handle):
    """What `open` returns for "wb": a binary file that encrypts. Only the process that opened it may write to it."""

    mode = "wb"

    def __init__(self, file: File | Place, recipients: list[Recipient], permissions: int = 0o666) -> None:
        super().__init__()
        self._process, self._held = os.getpid(), 0
        try:
            refuse_recording("open")
            self._encryptor = Encryptor(recipients)
            self._plain = torch.empty(window_bytes(CPU), dtype=torch.uint8, device=CPU)
            self._sealed = torch.empty(sealed_size(len(self._plain)), dtype=torch.uint8, device=CPU)
            background.wait_for_writes(file)
            refuse_to_replace_keys(file)
            self._output = self._resources.enter_context(storage.open_output(file, permissions))
            write_all(self._output, self._encryptor.preamble())
        except BaseException as error:
            self._abandon(error)
            raise

    def writable(self) -> bool:
        return True

    @outside_graphs
    def write(self, data: Any, /) -> int:
        view = memoryview(data)
        # NumPy lets other threads run while it copies.
        rest, room = np.frombuffer(view.cast("B") if view.nbytes else b"", np.uint8), self._plain.numpy()
        if os.getpid() != self._process:
            raise RuntimeError("only the process that opened this file may write to it: two would reuse one key.")
        with self._lock():
            self._expect_open()
            while len(rest):
                if self._held == len(room):  # only now is it known not to be the last
                    self._seal(last=False)
                count = min(len(rest), len(room) - self._held)
                room[self._held : self._held + count], rest = rest[:count], rest[count:]
                self._held, self._position = self._held + count, self._position + count
        return view.nbytes

    @outside_graphs
    def close(self) -> None:
        """Ends the file, and gives it its name. In a forked child it leaves that to the parent."""
        with self._lock():
            if os.getpid() != self._process:
                self._abandon(GeneratorExit())
            elif not self.closed:
                self._seal(last=True)
                super().close()
                self._resources.close()

    def _seal(self, last: bool) -> None:
        try:
            start, sealed = self._position - self._held, self._sealed[: sealed_size(self._held)]
            write_all(self._output, self._encryptor.seal([self._plain], start, sealed, last).numpy().data)
            self._held = 0
        except BaseException as error:
            self._abandon(error)
            raise

    def _abandon(self, error: BaseException) -> None:
        super().close()
        self._resources.__exit__(type(error), error, error.__traceback__)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            self.close()
        else:
            self._abandon(error)

    def __del__(self) -> None:
        """IOBase's would close it, and so put a part of a file in the place of a whole one."""
        if not self.closed:
            self._abandon(GeneratorExit())
            if os.getpid() == self._process:
                warnings.warn("a file from torchkem.open was never closed, so it was not saved.", stacklevel=1)


class Reader(_Handle):
    """What `open` returns for "rb": a binary file that decrypts, and gives only verified bytes."""

    mode = "rb"

    def __init__(self, file: File | Place, identities: list[Identity]) -> None:
        super().__init__()
        with ExitStack() as stack:
            self._decryptor = Decryptor(stack.enter_context(storage.open_source(file, seeking=True)), identities, CPU)
            self._resources = stack.pop_all()
        self._window = 0, memoryview(b"")  # where it starts, and its bytes

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return self._decryptor.can_seek

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        if not self.seekable():
            raise io.UnsupportedOperation("the encrypted file cannot seek, so its plaintext cannot.")
        with self._lock():
            base = {os.SEEK_SET: 0, os.SEEK_CUR: self.tell(), os.SEEK_END: self._decryptor.size}.get(whence)
            if base is None or base + operator.index(offset) < 0:
                raise ValueError(f"cannot seek to {offset} with whence {whence}.")
            self._position = position = base + operator.index(offset)
            return position

    def read(self, size: int | None = -1, /) -> bytes:
        whole = io.BytesIO()
        self._each_part(-1 if size is None else size, whole.write)
        return whole.getvalue()

    def readinto(self, buffer: Any, /) -> int:
        view = memoryview(buffer)
        rest = view.cast("B") if view.nbytes else memoryview(b"")

        def take(part: memoryview) -> None:
            nonlocal rest
            rest[: len(part)], rest = part, rest[len(part) :]

        return self._each_part(len(rest), take)

    def read1(self, size: int = -1, /) -> bytes:
        with self._lock():
            return self.read(min(len(self._ahead(1)), size) if size >= 0 else len(self._ahead(1)))

    def peek(self, size: int = 0, /) -> bytes:
        """`readline` is built on this."""
        with self._lock():
            return bytes(self._ahead(1)[: max(size, 1024)])

    def close(self) -> None:
        super().close()
        self._resources.close()

    def _each_part(self, size: int, take: Any) -> int:
        """A read that fails leaves the position where it was, so no caller skips bytes unawares."""
        with self._lock():
            start = self.tell()
            try:
                while (wanted := size - (self._position - start) if size >= 0 else window_bytes(CPU)) and (
                    part := self._ahead(wanted)[:wanted]
                ):
                    take(part)
                    self._position += len(part)
            except BaseException:
                self._position = start
                raise
            return self._position - start

    @outside_graphs
    def _ahead(self, wanted: int) -> memoryview:
        """Some verified bytes from the position on, and none only at the end."""
        position, (start, window), decryptor = self.tell(), self._window, self._decryptor
        if not start <= position < start + len(window) and (decryptor.size is None or position < decryptor.size):
            # Windows grow while reads are in order, so that a jump costs only its own chunks.
            in_order, most = position == start + len(window), window_bytes(CPU)
            size = min(most, max(position % CHUNK_BYTES + wanted, 2 * len(window) * in_order))
            start = position - position % CHUNK_BYTES
            window = decryptor.window(start // CHUNK_BYTES, -(-size // CHUNK_BYTES)).numpy().data
            if in_order and 2 * len(self._window[1]) > most:
                decryptor.read_ahead(start + most)
            self._window = start, window
        return window[position - start :]
