"""Every public name that `protect` takes over, with its handler. docs/pipelines.md lists them for users."""

import dataclasses
import importlib
import os
from typing import Any, NoReturn

import torch

from torchkem import storage
from torchkem.age.post_quantum import ExternalKey
from torchkem.errors import shown
from torchkem.integrations import safetensors_files, torch_files
from torchkem.integrations.folder import ACTIVE, Folder, covering
from torchkem.integrations.patches import Handler, Patches


def _of_dcp(name: str) -> Handler:
    def handler(*args: Any, **kwargs: Any) -> Any:
        return getattr(importlib.import_module("torchkem.integrations.distributed"), name)(*args, **kwargs)

    return handler


def _save_checkpoint(original: Any, self: Any, /, checkpoint: Any, path: Any, storage_options: Any = None) -> None:
    """Lightning's own gives torch.save a buffer, which has no path."""
    if storage_options is not None or (folder := covering(path)) is None:  # for which it raises
        return original(self, checkpoint, path, storage_options)
    storage.place_of(os.path.dirname(path) or ".", folder.options).make_directory()
    torch.save(checkpoint, path)


def _refuse(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    """For what writes tensors in a format that nothing here could read back."""
    for file in (*args, *kwargs.values()):
        if (isinstance(file, str | os.PathLike) or hasattr(type(file), "write")) and covering(file):
            raise ValueError(
                f"{shown(file)} is protected, and {original.__module__}.{original.__name__} would not encrypt it. "
                "Use torch.save, or give it a file from torchkem.open."
            )
    return original(*args, **kwargs)


def _refuse_offload(*args: Any, **kwargs: Any) -> NoReturn:
    raise ValueError(
        "this disk offload would write weights unencrypted, so torchkem.protect refuses it. Transformers' own works, "
        "with its offload_folder inside a protected folder."
    )


def _offload_weight(original: Any, /, weight: Any, weight_name: str, offload_folder: Any, *args: Any, **kw: Any) -> Any:
    if offload_folder is not None and covering(offload_folder) is None:
        _refuse_offload()
    return original(weight, weight_name, offload_folder, *args, **kw)


def _load_adapter(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    """For a base model that is offloaded, PEFT copies its files to a path of its own choosing."""
    return (_refuse_offload if kwargs.get("offload_index") else original)(*args, **kwargs)


def _start(original: Any, process: Any) -> None:
    """A child that is not forked gets its Process as a pickle, and with it the folders."""
    process.torchkem_folders = _Inherited()
    try:
        original(process)
    finally:
        del process.torchkem_folders


class _Inherited:
    def __reduce__(self) -> tuple[Any, ...]:
        def without_callbacks(folder: Folder) -> Folder:  # which may not pickle, and would stop every child
            local = [one for one in folder.identities if not isinstance(one._key, ExternalKey)]
            return dataclasses.replace(folder, identities=local)

        return _inherit, (list(map(without_callbacks, ACTIVE)),)


def _inherit(folders: list[Folder]) -> None:
    ACTIVE[:0] = folders
    PATCHES.install()


_LIGHTNING = {"TorchCheckpointIO.save_checkpoint": _save_checkpoint}

PATCHES = Patches(
    {
        "torch.serialization": {"save": torch_files.save, "load": torch_files.load},
        "safetensors": {"safe_open": safetensors_files.safe_open},
        "safetensors.torch": {"save_file": safetensors_files.save_file, "load": safetensors_files.load},
        "safetensors.numpy": {"save_file": safetensors_files.save_arrays},
        "torch.distributed.checkpoint.state_dict_saver": {"save": _of_dcp("save"), "async_save": _of_dcp("async_save")},
        "torch.distributed.checkpoint.state_dict_loader": {"load": _of_dcp("load")},
        "torch.distributed.checkpoint.filesystem": {
            "FileSystem.create_stream": _of_dcp("create_stream"),
            "FileSystemReader.read_metadata": _of_dcp("read_metadata"),
            "FileSystemReader.prepare_local_plan": _of_dcp("as_our_reader"),
            "FileSystemReader.prepare_global_plan": _of_dcp("as_our_reader"),
            "FileSystemReader.read_data": _of_dcp("as_our_reader"),
        },
        "lightning.fabric.plugins.io.torch_io": _LIGHTNING,
        "lightning_fabric.plugins.io.torch_io": _LIGHTNING,
        "multiprocessing.process": {"BaseProcess.start": _start},
        "transformers.integrations.accelerate": {"offload_weight": _offload_weight},
        "accelerate.utils.offload": {"offload_weight": _refuse_offload},
        "peft.peft_model": {"PeftModel.load_adapter": _load_adapter},
        **{f"safetensors.{name}": {"save_file": _refuse} for name in ("flax", "mlx", "paddle", "tensorflow")},
        "torch.jit": {"save": _refuse, "ScriptModule.save": _refuse, "RecursiveScriptModule.save": _refuse},
        "torch.export": {"save": _refuse},
        "torch.onnx": {"export": _refuse},
        "numpy": {"save": _refuse, "savez": _refuse, "savez_compressed": _refuse},
    }
)
