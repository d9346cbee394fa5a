"""ML-KEM, X-Wing and ML-DSA keys in the files that OpenSSL and `cryptography` use: PKCS#8 and SPKI, as PEM or DER."""

from torchkem.key_files.loading import DsaKey, Key, load_key
from torchkem.key_files.writing import new_key_pems, public_pem

__all__ = ["DsaKey", "Key", "load_key", "new_key_pems", "public_pem"]
