"""Post-quantum key encapsulation and signatures as batched PyTorch ops, on CPU and CUDA, and encrypted checkpoints.

To encrypt a checkpoint, start at `Identity.generate`, `save` and `load`. If a framework does the saving, see `protect`.
For many keys or messages at once, see `get` (shared secrets), `dsa.get` (signatures) and `hpke.Suite` (encryption).
"""

import importlib
from typing import TYPE_CHECKING

from torchkem import dsa, hpke
from torchkem.age.file import open as open  # not in __all__, or `import *` would hide the built-in
from torchkem.age.keys import Identity, Recipient
from torchkem.checkpoint import async_save, load, safe_open, save, seal, unseal
from torchkem.errors import CorruptFileError, DecryptionError, InvalidKeyError, SignatureError, WrongKeyError
from torchkem.folders import rekey, verify
from torchkem.integrations import protect
from torchkem.kem import get, schemes
from torchkem.products import convolve, matmul
from torchkem.signing import SigningKey, VerifyingKey

if TYPE_CHECKING:
    from torchkem import dcp
    from torchkem.key_files import load_key
else:

    def __getattr__(name: str) -> object:
        """Imports on first use what needs torch.distributed.checkpoint or the ASN.1 library, which are slow to load."""
        if name == "dcp":
            return importlib.import_module("torchkem.dcp")
        if name == "load_key":
            return importlib.import_module("torchkem.key_files").load_key
        raise AttributeError(f"module 'torchkem' has no attribute {name!r}")


__version__ = "0.1.0"
__all__ = [
    "CorruptFileError",
    "DecryptionError",
    "Identity",
    "InvalidKeyError",
    "Recipient",
    "SignatureError",
    "SigningKey",
    "VerifyingKey",
    "WrongKeyError",
    "async_save",
    "convolve",
    "dcp",
    "dsa",
    "get",
    "hpke",
    "load",
    "load_key",
    "matmul",
    "protect",
    "rekey",
    "safe_open",
    "save",
    "schemes",
    "seal",
    "unseal",
    "verify",
]
