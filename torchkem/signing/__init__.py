"""Who wrote a file: ML-DSA keys, signed indices, and reading that checks each piece against its digest."""

from torchkem.signing.keys import SigningKey, VerifyingKey

__all__ = ["SigningKey", "VerifyingKey"]
