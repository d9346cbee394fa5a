"""torch.distributed.checkpoint, with torch's file-system storage. This is imported only after that package.

A save goes to `torchkem.dcp.Writer` if it can. Otherwise each file of torch's own format is encrypted as it is
written, which is also how a checkpoint is read after `torchkem encrypt`. A directory keeps the format that it has.
"""

import io
import os
from typing import Any

from torch.distributed.checkpoint import filesystem
from torch.distributed.checkpoint.default_planner import DefaultSavePlanner
from torch.distributed.checkpoint.planner import LoadPlanner, ReadItem, SavePlan, SavePlanner, WriteItem

from torchkem import dcp
from torchkem.age import file as age_file
from torchkem.dcp.shards import ShardFile, pickle_key
from torchkem.dcp.values import ValueSetter
from torchkem.dcp_names import INDEX
from torchkem.errors import SignatureError, shown
from torchkem.folders.copying import naming
from torchkem.integrations.folder import Folder, covering
from torchkem.storage import Place, place_of

_TORCHS_WRITERS = "FileSystemWriter", "FsspecWriter"
_TORCHS_INDICES = ".metadata", "__0.metadata"


def save(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    return original(*args, **_with_our_writer(kwargs, in_background=False))


def async_save(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    """It may end after the block does, or run in another process. So its writer must hold the keys itself."""
    return original(*args, **_with_our_writer(kwargs, in_background=True))


def _with_our_writer(kwargs: dict[str, Any], in_background: bool) -> dict[str, Any]:
    writer = kwargs.get("storage_writer")
    location = kwargs.get("checkpoint_id") or _location_of(writer)
    if isinstance(writer, dcp.Writer) or (folder := covering(location)) is None:
        return kwargs
    folder.for_writing(location)
    is_torchs = writer is None or (type(writer).__name__ in _TORCHS_WRITERS and type(writer).__module__[:6] == "torch.")
    if is_torchs and kwargs.get("use_collectives", True) and not _found(folder, location, *_TORCHS_INDICES):
        ours = _Writer(location, folder.recipients, signer=folder.signer, storage_options=folder.options)  # type: ignore[abstract]
        if writer:
            writer.reset(kwargs.get("checkpoint_id"))  # as torch would, for its next use
            ours.overwrite = writer.overwrite
        return kwargs | {"checkpoint_id": None, "storage_writer": ours}
    if (
        not in_background
        and not folder.signer
        and (_uses_streams(writer) if writer else "://" not in os.fsdecode(location))
    ):
        return kwargs
    raise ValueError(
        f"{shown(location)} is protected, and this save cannot be {'signed' if folder.signer else 'encrypted'}. "
        "Save to a new directory with FileSystemWriter and use_collectives=True, or with torchkem.dcp.Writer."
    )


def _uses_streams(storage: object) -> bool:
    return type(getattr(storage, "fs", None)) is filesystem.FileSystem


def _location_of(storage: Any) -> Any:
    """torch's fsspec storage keeps a URL without its protocol."""
    location, fs = getattr(storage, "checkpoint_id", None), getattr(getattr(storage, "fs", None), "fs", None)
    return fs.unstrip_protocol(str(location)) if location and fs else location


def _found(folder: Folder, location: Any, *names: str) -> Place | None:
    """The first of these files that the directory has."""
    files = (place_of(location, folder.options) / name for name in names)
    return next((file for file in files if file.size() is not None), None)


def create_stream(original: Any, self: Any, /, path: Any, mode: str) -> Any:
    if mode not in ("rb", "wb") or (folder := covering(path)) is None:
        return original(self, path, mode)
    if mode == "rb":
        return _opened(folder, place_of(path))
    if folder.signer:
        raise ValueError(f"{shown(path)} is protected, and torch's own format has no place for a signature.")
    if _found(folder, directory := os.path.dirname(path), INDEX):
        raise ValueError(f"{shown(directory)} holds a checkpoint of torchkem.dcp, which would hide this one.")
    return age_file.Writer(folder.locate(path), folder.for_writing(path))


def load(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    """torch swallows the errors of `read_metadata`, so the keys are tried first."""
    reader = kwargs.get("storage_reader")
    location = kwargs.get("checkpoint_id") or _location_of(reader)
    folder = None if isinstance(reader, dcp.Reader) else covering(location)
    if folder and folder.trusted and _found(folder, location, INDEX):
        _reader(folder, location)
    elif folder and (index := _found(folder, location, INDEX, *_TORCHS_INDICES)):
        _opened(folder, index).close()
    return original(*args, **kwargs)


def _opened(folder: Folder, file: Place) -> age_file.Reader:
    identities = folder.for_reading(file)
    with naming(file):
        if folder.trusted:
            raise SignatureError("the file is not signed: torch's own format has no place for a signature.")
        return age_file.Reader(file, identities)


def _reader(folder: Folder, location: Any) -> "_Reader":
    return _Reader(location, folder.for_reading(location), trusted=folder.trusted, storage_options=folder.options)


def read_metadata(original: Any, self: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The reader's methods are patched, since frameworks also call them without `dcp.load`."""
    vars(self).pop("torchkem_reader", None)
    folder = covering(location := _location_of(self))
    if folder is None or (_uses_streams(self) and not _found(folder, location, INDEX)):
        return original(self, *args, **kwargs)
    self.torchkem_reader = _reader(folder, location)
    metadata = self.torchkem_reader.read_metadata()
    metadata.storage_data = {}
    return metadata


def as_our_reader(original: Any, self: Any, /, *args: Any, **kwargs: Any) -> Any:
    if ours := vars(self).get("torchkem_reader"):
        return getattr(ours, original.__name__)(*args, **kwargs)
    return original(self, *args, **kwargs)


class _Writer(dcp.Writer):
    """It stores whatever torch's would: an object that would not come back the same is pickled by the planner."""

    overwrite = True

    def prepare_local_plan(self, plan: SavePlan) -> SavePlan:
        if not self.overwrite and (self._directory / INDEX).size() is not None:
            raise RuntimeError(f"{self._directory} holds a checkpoint already, and overwrite is False.")
        return super().prepare_local_plan(plan)

    def _stored_value(self, planner: SavePlanner, item: WriteItem) -> dict[Any, object]:
        if type(planner) is DefaultSavePlanner and _is_plain(planner.lookup_object(item.index)):
            return super()._stored_value(planner, item)
        pickled: Any = planner.resolve_data(item)
        return {pickle_key(item.index.fqn): pickled.getvalue()}


def _is_plain(value: Any, depth: int = 4) -> bool:
    if type(value) in (list, tuple):
        return depth > 0 and all(_is_plain(item, depth - 1) for item in value)
    return type(value) in (type(None), bool, float, str, bytes) or (type(value) is int and value.bit_length() <= 64)


class _Reader(dcp.Reader):
    def _load_value(self, item: ReadItem, file: ShardFile, planner: LoadPlanner, set_value: ValueSetter) -> None:
        if (pickled := file.pickled(item.storage_index.fqn)) is None:
            super()._load_value(item, file, planner, set_value)
        else:
            planner.load_bytes(item, io.BytesIO(pickled))
