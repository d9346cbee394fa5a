"""`save`, `async_save` and `seal`."""

from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future
from typing import Literal

import torch
from torch import Tensor

from torchkem import storage
from torchkem.age.encrypt import Encryptor, growing_ranges, ranges, sealed_size, window_bytes
from torchkem.age.key_file import refuse_to_replace_keys
from torchkem.age.keys import Recipient, one_or_several
from torchkem.checkpoint.plaintext import Pieces, Plaintext
from torchkem.checkpoint.signed import with_signature
from torchkem.eager import outside_graphs, refuse_recording
from torchkem.errors import quoted
from torchkem.host import to_tensor
from torchkem.memory import CPU, destination
from torchkem.ops.ciphers import CHUNK_BYTES, SEALED_CHUNK_BYTES
from torchkem.progress import progress_bar
from torchkem.signing.keys import SigningKey, checked_signer
from torchkem.storage import File, Options, Place, background, transfer
from torchkem.storage.streams import expect_binary, write_all

Staging = Literal["host", "device"]

_COPIED_WINDOW_BYTES = 256 << 20  # on a GPU, if some tensors must be copied first


@outside_graphs
def save(
    state: object,
    file: File,
    recipients: Recipient | Iterable[Recipient],
    *,
    metadata: Mapping[str, str] | None = None,
    signer: SigningKey | None = None,
    progress: bool = False,
    storage_options: Options = None,
) -> None:
    """Encrypts a checkpoint and writes it to a file. CUDA tensors are encrypted before they leave the GPU.

    Args:
        state: A tensor, or nested dicts, lists and tuples of tensors and plain values, such as numbers and strings.
        file: A path, an fsspec URL such as "s3://bucket/model.age", or a binary file open for writing. At a path or
            a URL, a failure leaves the old file as it was.
        recipients: The public key to encrypt to, or several. The `Identity` of any one of them opens the file.
        metadata: Strings to store with the state, encrypted too. `safe_open(...).metadata()` reads them.
        signer: A key to sign the file with, for readers who pass `trusted`.
        progress: Whether to show a progress bar.
        storage_options: Options for the URL's fsspec file system. A path ignores them.

    Raises:
        TypeError: The state holds something that cannot be stored, or a key or the metadata has the wrong type.
        ValueError: `file` is a key file, which is never replaced; there are no recipients, or their schemes cannot
            share a file; the metadata has the reserved key "torchkem"; or the state is past a limit of the format.
        OSError: The file cannot be written.
        RuntimeError: The call is being traced, exported or captured in a CUDA graph, which would reuse one key.

    Example:
        >>> identity = torchkem.Identity.generate()
        >>> torchkem.save({"weight": torch.ones(2), "step": 100}, "model.age", identity.recipient)
        >>> torchkem.load("model.age", identity)
        {'weight': tensor([1., 1.]), 'step': 100}
    """
    refuse_recording("save")
    plaintext = with_signature(Plaintext(state, metadata), checked_signer(signer))
    encryptor = Encryptor(one_or_several(recipients, Recipient))
    target = storage.locate(file, storage_options)
    background.wait_for_writes(target)
    write(plaintext, encryptor, target, progress)


@outside_graphs
def async_save(
    state: object,
    file: File,
    recipients: Recipient | Iterable[Recipient],
    *,
    staging: Staging = "host",
    metadata: Mapping[str, str] | None = None,
    signer: SigningKey | None = None,
    progress: bool = False,
    storage_options: Options = None,
) -> Future[None]:
    """Like `save`, but returns once the state is encrypted. The state may then change while the file is written.

    Saves to one file land in the order of their calls, and the interpreter waits for them at exit.

    Args:
        state, file, recipients, metadata, signer, progress, storage_options: As for `save`.
        staging: Where the encrypted copy of a CUDA state waits to be written: "host" for pinned host memory, or
            "device" for a shorter pause that takes the state's size in GPU memory. A CPU state stays on the host.

    Returns:
        A `concurrent.futures.Future`. Its `result()` waits for the file, and raises any error from writing it, such
        as an OSError or the refusal to replace a key file.

    Raises:
        TypeError, ValueError, RuntimeError: As for `save`. An unknown `staging` is a ValueError too.

    Example:
        >>> identity, weight = torchkem.Identity.generate(), torch.ones(2)
        >>> saving = torchkem.async_save(weight, "model.age", identity.recipient)
        >>> weight += 1  # training goes on
        >>> saving.result()
        >>> torchkem.load("model.age", identity)
        tensor([1., 1.])
    """
    refuse_recording("async_save")
    plaintext = with_signature(Plaintext(state, metadata), checked_signer(signer))
    encryptor = Encryptor(one_or_several(recipients, Recipient))
    target = storage.locate(file, storage_options)
    if isinstance(target, Place):
        target = target.pinned()
    else:
        expect_binary(target, "write")
    staged = stage(plaintext, encryptor, checked_staging(staging))

    def write_staged() -> None:
        with transfer.aside(staged[-1].device):
            _write_rows(_in_windows(staged), sum(map(len, staged)), target, "writing" if progress else None)

    return background.start(target, write_staged)


def checked_staging(staging: Staging) -> Staging:
    if staging not in ("host", "device"):
        raise ValueError(f'staging must be "host" or "device", got {quoted(staging)}.')
    return staging


def write(plaintext: Pieces, encryptor: Encryptor, target: File | Place, progress: bool = False) -> None:
    size = encryptor.preamble_size + sealed_size(plaintext.size)
    _write_rows(_sealed_rows(plaintext, encryptor, kept=False), size, target, "encrypting" if progress else None)


def stage(plaintext: Pieces, encryptor: Encryptor, staging: Staging) -> list[Tensor]:
    """The file, as rows of bytes. When it returns, no kernel is still reading the state."""
    if staging == "host" and plaintext.device != CPU:  # torch keeps the pinned memory for the next save
        with torch.no_grad():
            return list(transfer.download(_sealed_rows(plaintext, encryptor, kept=True)))
    return [_sealed_blob(plaintext, encryptor)]  # whose last step, a copy from the host, waits for the rest


def _sealed_rows(plaintext: Pieces, encryptor: Encryptor, kept: bool) -> Iterator[Tensor]:
    """The file, a window at a time, each on its tensors' device. Unless they are `kept`, the CPU's share a buffer."""
    yield to_tensor(encryptor.preamble())
    step = window_bytes(plaintext.device)
    host = torch.empty(sealed_size(min(step, plaintext.size)), dtype=torch.uint8, device=CPU)
    for begin, end in ranges(0, plaintext.size, step):
        pieces, start = plaintext.window(begin, end)
        size, device = sealed_size(end - begin), pieces[0].device
        sealed = host[:size] if device == CPU and not kept else destination([size], torch.uint8, device)
        yield encryptor.seal(pieces, start, sealed, last=end == plaintext.size)


def _in_windows(rows: list[Tensor]) -> Iterator[Tensor]:
    return (part for row in rows for part in row.split(sealed_size(window_bytes(row.device))))


def _write_rows(rows: Iterable[Tensor], size: int, target: File | Place, label: str | None) -> None:
    refuse_to_replace_keys(target)
    with (
        storage.open_output(target) as output,
        progress_bar(bool(label), label or "", size) as advance,
        torch.no_grad(),
    ):
        for row in transfer.download(rows):
            write_all(output, row.numpy().data)
            advance(len(row))


@outside_graphs
def seal(
    state: object,
    recipients: Recipient | Iterable[Recipient],
    *,
    metadata: Mapping[str, str] | None = None,
    signer: SigningKey | None = None,
) -> Tensor:
    """Encrypts a checkpoint into a tensor instead of a file. `unseal` reverses it.

    Args:
        state, recipients, metadata, signer: As for `save`.

    Returns:
        The bytes that `save` would write, as a 1-D uint8 tensor on the first CUDA tensor's device, or else the CPU.

    Raises:
        TypeError, ValueError, RuntimeError: As for `save`.

    Example:
        >>> identity = torchkem.Identity.generate()
        >>> blob = torchkem.seal({"weight": torch.ones(2)}, identity.recipient)
        >>> blob.dtype, torchkem.unseal(blob, identity)
        (torch.uint8, {'weight': tensor([1., 1.])})
    """
    refuse_recording("seal")
    plaintext = with_signature(Plaintext(state, metadata), checked_signer(signer))
    return _sealed_blob(plaintext, Encryptor(one_or_several(recipients, Recipient)))


@torch.no_grad()
def _sealed_blob(plaintext: Pieces, encryptor: Encryptor) -> Tensor:
    device, payload = plaintext.device, encryptor.preamble_size
    blob = destination([payload + sealed_size(plaintext.size)], torch.uint8, device)

    def seal_range(low: int, high: int, encryptor: Encryptor) -> None:
        for begin, end in _blob_windows(plaintext, low, high):
            start = payload + begin // CHUNK_BYTES * SEALED_CHUNK_BYTES
            sealed = blob[start : start + sealed_size(end - begin)]
            encryptor.seal(*plaintext.window(begin, end, device), sealed, last=end == plaintext.size)

    # While a GPU seals the rest, the host wraps the file key and signs the index.
    late_chunks = -(-plaintext.late_bytes // CHUNK_BYTES)
    late_end, late = min(late_chunks * CHUNK_BYTES, plaintext.size), encryptor.set_aside(late_chunks)
    seal_range(late_end, plaintext.size, encryptor)
    preamble = to_tensor(encryptor.preamble())
    seal_range(0, late_end, late)
    blob[:payload].copy_(preamble)
    return blob


def _blob_windows(plaintext: Pieces, low: int, high: int) -> Iterator[tuple[int, int]]:
    """Growing ones, which are cut up where tensors must be copied. A GPU starts before the later ones are looked at."""
    most_copied = window_bytes(CPU) if plaintext.device == CPU else _COPIED_WINDOW_BYTES
    for begin, end in growing_ranges(low, high, plaintext.count):
        is_whole = end - begin <= most_copied or plaintext.is_ready_on(plaintext.device, begin, end)
        yield from ranges(begin, end, end - begin if is_whole else most_copied)
