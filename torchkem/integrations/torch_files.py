"""`torch.save` and `torch.load`. What is encrypted is torch's own zip, which torch itself pickles and unpickles."""

import bisect
import functools
import inspect
import io
import pickle
import types
import zipfile
from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import Any

import torch
from torch import Tensor, UntypedStorage

from torchkem.age.file import Reader
from torchkem.checkpoint import zips
from torchkem.checkpoint.loading import read_state, resolve
from torchkem.checkpoint.plaintext import Pieces
from torchkem.eager import outside_graphs
from torchkem.folders.copying import naming
from torchkem.host import to_bytes, to_tensor
from torchkem.integrations.folder import covering, to_read
from torchkem.memory import CPU
from torchkem.signing import SigningKey
from torchkem.signing.documents import expecting_signature, signed_by

_DIRECT_BYTES = 1 << 20  # a longer read is decrypted straight into its buffer
_MOST_GPUS = 128  # torch's limit


@outside_graphs
def save(original: Any, /, obj: object, f: Any, *args: Any, **kwargs: Any) -> None:
    if (folder := covering(f)) is None:
        return original(obj, f, *args, **kwargs)
    if hasattr(f, "seekable") and f.seekable() and f.tell():
        raise ValueError("in a protected folder, torch.save takes a whole file: what it appended could not be read.")
    given = inspect.signature(original).bind(obj, f, *args, **kwargs).arguments
    options = {name: value for name, value in given.items() if name == "pickle_protocol"}
    with closing(_Outline(given.get("pickle_module", pickle))) as outline:
        original(obj, outline, outline.pickle_module, **options)
    folder.write(outline.pieces(folder.signer), f)


class _Outline:
    """Takes the zip from torch with a gap for each storage, so that those are encrypted where they are."""

    def __init__(self, pickle_module: Any) -> None:
        self._parts: list[bytearray | int] = [bytearray()]  # bytes, or the size of a gap
        self._storages: dict[str, Any] = {}
        self._skipping, outline = ExitStack(), self

        class Pickler(pickle_module.Pickler):  # type: ignore[misc]
            def __init_subclass__(cls) -> None:  # torch's own, which gives each storage a key
                torchs = vars(cls)["persistent_id"]
                cls.persistent_id = lambda self, value: outline._note(value, torchs(self, value))

            def dump(self, obj: object) -> None:
                super().dump(obj)
                # Not sooner: some tensors would refuse to pickle, and a nested torch.save would lose its data.
                outline._skipping.enter_context(torch.serialization.skip_data())

        self.pickle_module = types.SimpleNamespace(__name__=pickle.__name__, Pickler=Pickler)

    def _note(self, value: object, found: Any) -> Any:
        if found is not None:
            # A typed storage's own way to give the untyped one prints a warning.
            inner = [value] if isinstance(value, UntypedStorage) else vars(value).values()
            self._storages[found[2]] = next(one for one in inner if isinstance(one, UntypedStorage))
        return found

    def write(self, data: bytes) -> int:
        if isinstance(self._parts[-1], int):
            self._parts.append(bytearray())
        self._parts[-1] += data  # type: ignore[operator]
        return len(data)

    def seek(self, size: int, whence: int) -> None:
        self._parts.append(size)

    def flush(self) -> None:
        pass

    def close(self) -> None:
        self._skipping.close()

    def pieces(self, signer: SigningKey | None) -> Pieces:
        parts, storages = self._parts, [one for one in self._storages.values() if one.nbytes()]
        self._parts, self._storages = [], {}  # a class holds this object until the next collection
        if [part for part in parts if isinstance(part, int)] != [storage.nbytes() for storage in storages]:
            raise _unknown_layout()
        rows = (_row(storage if storage.device.type == "cuda" else storage.cpu()) for storage in storages)
        runs = [next(rows) if isinstance(part, int) else to_tensor(part) for part in parts]
        if signer:
            last = to_bytes(runs.pop())  # a few small records, and the central directory
            if (cut := (zips.directory_offset(last) or 0) - sum(run.nbytes for run in runs)) <= 0:
                raise _unknown_layout()
            runs = zips.signed([*runs, to_tensor(last[:cut])], last[cut:], signer)
        return Pieces(runs[0], runs[1:])


def _unknown_layout() -> RuntimeError:
    return RuntimeError("this version of torch.save lays its file out in a way that torchkem does not know.")


def _row(storage: UntypedStorage) -> Tensor:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


@outside_graphs
def load(original: Any, /, f: Any, map_location: Any = None, *args: Any, **kwargs: Any) -> Any:
    if (folder := to_read(f)) is None:
        return original(f, map_location, *args, **kwargs)
    identities = folder.for_reading(source := folder.locate(f))
    with naming(source), expecting_signature(folder.trusted), _Archive(source, identities) as file:
        start = file.start(folder.gpu)
        if start[8:] == b"{":  # torch.load reads safetensors files too
            named = map_location if isinstance(map_location, str | torch.device) else CPU
            device = resolve(folder.gpu if folder.gpu and _is_cpu(named) else named)
            return read_state(file._decryptor.on(device), signed_by(folder.trusted))
        if folder.trusted:  # so torch is given no byte, and unpickles none, that is not verified
            file._decryptor = zips.verifier(file._decryptor.on(resolve(folder.gpu)), folder.trusted).on(CPU)
        if folder.gpu and start.startswith(b"PK"):
            file.leave_storages_to(gpu := resolve(folder.gpu))
            if callable(map_location) or _is_cpu(map_location):
                map_location = {f"cuda:{index}": str(gpu) for index in range(_MOST_GPUS)}
        return file.checked(lambda: original(file, map_location, *args, **kwargs | {"mmap": False}))


def _is_cpu(location: object) -> bool:
    return isinstance(location, str | torch.device) and torch.device(location).type == "cpu"


# By its address, a storage that torch believes it has read, and what gives the bytes.
_UNREAD: dict[int, Callable[[], Tensor]] = {}


def _restore(storage: Any, location: str) -> Any:
    """torch's deserializers see each storage straight after its read. Returning None leaves it to the next."""
    if not _UNREAD or storage.device != CPU or (read := _UNREAD.pop(storage.data_ptr(), None)) is None:
        return None
    if location.startswith("cuda"):
        return read().to(location).untyped_storage()
    _row(storage).copy_(read())
    return None


@functools.cache
def _register() -> None:
    """torch has no way to undo this. Outside a load it does nothing."""
    torch.serialization.register_package(-7368, lambda _: None, _restore)


class _Archive(Reader):
    """The plaintext, as torch's zip reader takes it."""

    _device: torch.device | None = None

    def start(self, gpu: torch.device | None) -> bytes:
        if not self.seekable():
            raise io.UnsupportedOperation("torch.load needs a file that can seek.")
        self._failure: BaseException | None = None
        self._records: list[zipfile.ZipInfo] = []
        self._unread: list[tuple[int, object]] = []
        return bytes(self._decryptor.on(resolve(gpu)).read(0, min(9, self._decryptor.size or 0)).tolist())

    def leave_storages_to(self, device: torch.device) -> None:
        """From now on chunks are decrypted there, and a storage's bytes wait until torch says where it belongs."""
        self._device, self._decryptor = device, self._decryptor.on(device)
        records = zipfile.ZipFile(self).infolist()
        self.seek(0)
        # torch would swap the bytes of a big-endian file before they were there.
        if not any(one.filename.endswith("/byteorder") and one.file_size != len("little") for one in records):
            _register()
            self._records = sorted(records, key=lambda record: record.header_offset)

    def checked(self, load: Callable[[], Any]) -> Any:
        """torch replaces the errors of a file object with its own."""
        try:
            loaded = load()
        finally:
            missed = [_UNREAD.pop(address) for address, read in self._unread if _UNREAD.get(address) is read]
            if self._failure:
                raise self._failure from None
        if missed:
            raise RuntimeError("this version of torch.load reads its file in a way that torchkem does not know.")
        return loaded

    def readinto(self, buffer: Any, /) -> int:
        begin, end = self.tell(), self.tell() + len(buffer)
        try:
            if self._is_storage(begin, end):
                address = torch.frombuffer(buffer, dtype=torch.uint8).data_ptr()
                _UNREAD[address] = read = functools.partial(self._decryptor.read, begin, end)
                self._unread.append((address, read))
            elif self._device or len(buffer) < _DIRECT_BYTES or end > (self._decryptor.size or 0):
                return super().readinto(buffer)
            else:
                self._decryptor.read_into(torch.frombuffer(buffer, dtype=torch.uint8), begin)
        except BaseException as error:
            self._failure = self._failure or error
            raise
        return self.seek(end) - begin

    def _is_storage(self, begin: int, end: int) -> bool:
        """Whether these bytes are the whole of one. Records such as "version" follow the last."""
        after = bisect.bisect_left(self._records, begin, key=lambda record: record.header_offset)
        if not 0 < after < len(self._records) or end > self._records[after].header_offset:
            return False
        record = self._records[after - 1]
        is_plain = record.compress_type == zipfile.ZIP_STORED and record.filename.split("/")[1:2] == ["data"]
        return is_plain and 0 < end - begin == record.file_size

    def _ahead(self, wanted: int) -> memoryview:
        if not self._device:
            return super()._ahead(wanted)
        size = self._decryptor.size or 0  # only the bytes that are wanted come to the host
        return self._decryptor.read(min(self.tell(), size), min(self.tell() + wanted, size)).cpu().numpy().data
