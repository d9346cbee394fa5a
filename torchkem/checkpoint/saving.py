"""`save` and `seal`."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from torchkem import files
from torchkem.age import transfer
from torchkem.age.encrypt import Encryptor, ranges, sealed_size, window_bytes
from torchkem.age.host import CPU, to_tensor
from torchkem.age.key_text import refuse_to_replace_keys
from torchkem.age.keys import Recipient, one_or_several
from torchkem.checkpoint.plaintext import Plaintext
from torchkem.eager import outside_graphs, refuse_recording
from torchkem.memory import destination
from torchkem.progress import progress_bar

_COPIED_WINDOW_BYTES = 256 << 20  # on a GPU, if some tensors must be copied first


@outside_graphs
def save(
    state: object,
    file: files.File,
    recipients: Recipient | Iterable[Recipient],
    *,
    metadata: Mapping[str, str] | None = None,
    progress: bool = False,
) -> None:
    """Encrypts a tensor, or dicts, lists and tuples of tensors and plain values, to a path or a binary file.

    CUDA tensors are encrypted before they leave the GPU. A path is replaced atomically: a failure leaves the old file.
    A key file is never replaced.
    """
    refuse_recording("save")
    plaintext = Plaintext(state, metadata)
    encryptor = Encryptor(one_or_several(recipients, Recipient))
    if isinstance(file, str | os.PathLike):
        refuse_to_replace_keys(file)
    with files.open_output(file) as output:
        write(plaintext, encryptor, output, progress)


def write(plaintext: Plaintext, encryptor: Encryptor, output: Any, progress: bool = False) -> None:
    def windows() -> Iterator[Tensor]:
        step = window_bytes(plaintext.device)
        # A window on the CPU has been written by the time the next is asked for, so one buffer serves them all.
        host = torch.empty(sealed_size(min(step, plaintext.size)), dtype=torch.uint8, device=CPU)
        for begin, end in ranges(0, plaintext.size, step):
            pieces, start = plaintext.window(begin, end)
            size, device = sealed_size(end - begin), pieces[0].device
            sealed = host[:size] if device == CPU else torch.empty(size, dtype=torch.uint8, device=device)
            yield encryptor.seal(pieces, start, sealed, last=end == plaintext.size)

    total = sealed_size(plaintext.size)
    with progress_bar(progress, "encrypting", total) as advance, torch.no_grad():
        files.write_all(output, encryptor.preamble())
        for window in transfer.download(windows()):
            files.write_all(output, window.numpy().data)
            advance(len(window))


@outside_graphs
def seal(
    state: object, recipients: Recipient | Iterable[Recipient], *, metadata: Mapping[str, str] | None = None
) -> Tensor:
    """The bytes that `save` would write, as a uint8 tensor on the first CUDA tensor's device, or else the CPU."""
    refuse_recording("seal")
    plaintext = Plaintext(state, metadata)
    encryptor = Encryptor(one_or_several(recipients, Recipient))
    device, position = plaintext.device, encryptor.preamble_size
    blob = destination([position + sealed_size(plaintext.size)], torch.uint8, device)

    copied_window = _COPIED_WINDOW_BYTES if blob.is_cuda else window_bytes(device)
    with torch.no_grad():
        for begin, end in ranges(0, plaintext.size, None if plaintext.is_ready_on(device) else copied_window):
            sealed = blob[position : position + sealed_size(end - begin)]
            position += len(encryptor.seal(*plaintext.window(begin, end, device), sealed, last=end == plaintext.size))
    blob[: encryptor.preamble_size] = to_tensor(encryptor.preamble())
    return blob
