"""`--load-format torchkem`. vLLM calls `register` in each of its processes, also for those who never use it."""

import dataclasses
import logging
import os
from collections.abc import Iterator
from typing import Any

import torch

from torchkem import ops, storage
from torchkem.age import armor
from torchkem.age.decrypt import Decryptor
from torchkem.age.keys import Identity
from torchkem.checkpoint.loading import read_index
from torchkem.errors import InvalidKeyError, shown
from torchkem.folders.copying import naming
from torchkem.integrations.patches import Patches
from torchkem.integrations.protection import protect
from torchkem.memory import CPU
from torchkem.ops import gpus
from torchkem.signing import VerifyingKey
from torchkem.signing.documents import signed_by

FORMAT = "torchkem"
TRUSTED_VARIABLE = "TORCHKEM_TRUSTED_FILE"


def _trusted() -> list[VerifyingKey] | None:
    """An empty value, as a template may leave, does not turn the check off."""
    if (path := os.environ.get(TRUSTED_VARIABLE)) == "":
        raise InvalidKeyError(f"{TRUSTED_VARIABLE} is empty. Set it to a file of public keys, or unset it.")
    return None if path is None else VerifyingKey.load_all(path)


def _read_metadata(original: Any, /, path: Any) -> dict[str, Any]:
    """vLLM parses the files' indices itself, for dtypes and quantization, before it has a loader."""
    if not armor.is_age((file := storage.place_of(path)).start(armor.START_BYTES)):
        return original(path)
    with naming(file), file.reading() as source:
        found, _ = read_index(Decryptor(source, Identity.from_env(), CPU), signed_by(_trusted()))
    return {
        name: {
            "dtype": entry.stored_dtype,
            "shape": entry.stored_shape,
            "data_offsets": [entry.begin - found.data_begin, entry.end - found.data_begin],
        }
        for name, entry in found.entries.items()
    }


_PATCHES = Patches({"vllm.transformers_utils.utils": {"parse_safetensors_file_metadata": _read_metadata}})


def _protected(model_config: Any) -> protect:
    """Keys come from the environment, since vLLM logs its arguments."""
    if not os.path.isdir(model_config.model):
        raise ValueError(f"--load-format {FORMAT} serves a local folder, and {shown(model_config.model)} is not one.")
    on_gpu = ops.HAS_CUDA and torch.version.cuda and torch.cuda.is_initialized()
    on_gpu = on_gpu and not gpus.obstacle(torch.device("cuda"))  # vLLM also serves on GPUs that torchkem cannot use
    return protect(
        model_config.model, identities=Identity.from_env(), trusted=_trusted(), device="cuda" if on_gpu else None
    )


def register() -> None:
    from vllm.model_executor import model_loader

    class EncryptedModelLoader(model_loader.DefaultModelLoader):  # type: ignore[misc]
        """vLLM's own loader, inside `protect`."""

        def __init__(self, load_config: Any) -> None:
            super().__init__(dataclasses.replace(load_config, load_format="auto"))

        def load_model(self, vllm_config: Any, model_config: Any, *args: Any, **kwargs: Any) -> Any:
            with _protected(model_config):
                return super().load_model(vllm_config, model_config, *args, **kwargs)

        def get_all_weights(self, model_config: Any, model: Any) -> Iterator[Any]:
            with _protected(model_config):  # a reload comes here alone
                yield from super().get_all_weights(model_config, model)

    def quiet(record: logging.LogRecord) -> bool:
        return False

    (logger := logging.getLogger(model_loader.__name__)).addFilter(quiet)  # which would announce it
    try:
        model_loader.register_model_loader(FORMAT)(EncryptedModelLoader)
    finally:
        logger.removeFilter(quiet)
    _PATCHES.install()
