"""safetensors' `save_file`, `safe_open` and `load`. Its `load_file`, `save_model` and `load_model` call these."""

import io
from typing import Any

from torch import Tensor

from torchkem.checkpoint import index, random_access
from torchkem.checkpoint.flattening import from_numpy, unfit
from torchkem.checkpoint.loading import resolve
from torchkem.checkpoint.plaintext import Pieces, checked_metadata
from torchkem.checkpoint.signed import signable, with_signature
from torchkem.eager import outside_graphs
from torchkem.errors import SignatureError, quoted
from torchkem.folders.copying import naming
from torchkem.integrations.folder import Folder, all_trusted, covering, to_read


@outside_graphs
def save_file(original: Any, /, tensors: Any, filename: Any, metadata: Any = None, **options: Any) -> None:
    """The plaintext is an ordinary safetensors file, with nothing of torchkem's in it but a signature."""
    if (folder := covering(filename)) is None:
        return original(tensors, filename, metadata, **options)
    if not isinstance(tensors, dict):
        raise ValueError(f"save_file takes a dict of tensors, got {type(tensors).__name__}.")
    named = {name: _checked(name, tensor) for name, tensor in tensors.items()}
    given = checked_metadata(metadata)
    plaintext = Pieces(*index.encode(named, signable(given) if folder.signer else given))
    folder.write(with_signature(plaintext, folder.signer), filename)


def save_arrays(original: Any, /, tensor_dict: Any, filename: Any, metadata: Any = None, **options: Any) -> None:
    if covering(filename) is None:
        return original(tensor_dict, filename, metadata, **options)
    save_file(None, {name: from_numpy(array, (name,)) for name, array in tensor_dict.items()}, filename, metadata)


def _checked(name: object, tensor: object) -> Tensor:
    if not isinstance(name, str) or name == index.METADATA or not isinstance(tensor, Tensor):
        raise ValueError(f"save_file takes tensors by name, got {quoted(name)}: {type(tensor).__name__}.")
    name.encode()  # safetensors refuses a lone surrogate
    if problem := unfit(tensor):
        raise ValueError(f"{quoted(name)} is {problem[0]}, which cannot be stored. {problem[1]}")
    return tensor


def safe_open(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    folder = covering(args[0] if args else kwargs.get("filename"))
    return original(*args, **kwargs) if folder is None else _File(folder, *args, **kwargs)


def load(original: Any, /, data: Any, *args: Any, **kwargs: Any) -> Any:
    """Transformers reads the whole file first, if it is told not to map it."""
    if not isinstance(data, bytes) or (folder := to_read(file := io.BytesIO(data))) is None:
        if all_trusted():
            raise SignatureError(
                "these bytes are not an encrypted file, and may come from a folder that must be signed."
            )
        return original(data, *args, **kwargs)
    return _File(folder, file, "pt").get_tensors()


class _File(random_access.safe_open):
    def __init__(self, folder: Folder, filename: Any, framework: str, device: Any = "cpu", **options: Any) -> None:
        if folder.gpu and framework not in ("np", "numpy") and resolve(device).type == "cpu":
            device = folder.gpu
        options |= {
            "framework": framework,
            "device": device,
            "trusted": folder.trusted,
            "storage_options": folder.options,
        }
        identities = folder.for_reading(place := folder.locate(filename))
        with naming(place):
            super().__init__(filename, identities, **options)

    def get_slice(self, name: str) -> random_access.Slice:
        from safetensors import SafetensorError

        try:
            return super().get_slice(name)
        except KeyError as error:
            raise SafetensorError(*error.args) from None

    def close(self) -> None:
        """safetensors' slices outlive their `with` block. So the file is closed when the last of them is dropped."""
