"""The keys that files are encrypted to. A *sealed key* is a KEM ciphertext, then the file key under its secret."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from torchkem import hpke, kem, ops
from torchkem.age import key_text
from torchkem.age.file_key import WRAPPED_BYTES, has_low_order, hkdf, unwrapped, wrapped
from torchkem.age.header import Stanza, encode_base64
from torchkem.errors import InvalidKeyError, WrongKeyError
from torchkem.host import take_rows, to_bytes, to_rows, to_tensor
from torchkem.hpke.calls import hpke_open
from torchkem.kem import KEM, Decapsulator
from torchkem.kem.x_wing import X_WING
from torchkem.memory import CPU

_OWN_KIND, _X_WING_KIND = "torchkem/", "mlkem768x25519"


class PublicKey:
    """Of any KEM. Its stanza is torchkem's own, and has the sealed key as its body."""

    def __init__(self, scheme: KEM, data: bytes) -> None:
        self.kem, self.data, self.kind = scheme, data, self.kind_of(scheme.name)
        if len(data) != (size := scheme.public_key_bytes):
            raise InvalidKeyError(f"{scheme.name} public keys have {size} bytes, not {len(data)}.")
        if not self._is_valid():
            raise InvalidKeyError(f"this is not a valid {scheme.name} public key. Ask its owner for a new one.")

    @classmethod
    def kind_of(cls, scheme: str) -> str:
        return _OWN_KIND + scheme

    def _is_valid(self) -> bool:
        return bool(self.kem.is_valid_public_key(to_tensor(self.data)))

    def seal(self, file_key: bytes) -> bytes:
        sent = self.kem.encaps(to_rows([self.data]), check_keys=False)
        ciphertext, (secret,) = to_bytes(sent.ciphertext), take_rows(sent.shared_secret)
        return ciphertext + wrapped(hkdf(secret, ciphertext + self.data, self.kind), file_key)

    def open(self, sealed: list[bytes], decapsulator: Decapsulator) -> bytes | None:
        """The file key, if one of these is for this key."""
        return self.open_with(sealed, decapsulator(to_rows([one[:-WRAPPED_BYTES] for one in sealed])))

    def open_with(self, sealed: list[bytes], secrets: Tensor) -> bytes | None:
        """The same, from a shared secret for each. It clears them."""
        for one, secret in zip(sealed, take_rows(secrets), strict=True):
            if file_key := unwrapped(hkdf(secret, one[:-WRAPPED_BYTES] + self.data, self.kind), one[-WRAPPED_BYTES:]):
                return file_key
        return None

    @classmethod
    def format(cls, scheme: str, sealed: bytes) -> Stanza:
        return Stanza(cls.kind_of(scheme), [], sealed)

    def _parse(self, stanza: Stanza) -> bytes:
        return stanza.expect(0, self.kem.ciphertext_bytes + WRAPPED_BYTES).body

    def candidates(self, stanzas: Sequence[Stanza]) -> list[bytes]:
        """The sealed keys that may be for this key. Nothing in a stanza says whose it is."""
        return [self._parse(stanza) for stanza in stanzas if stanza.kind == self.kind]


class XWingPublicKey(PublicKey):
    """age's own kind. The sealed key is an HPKE message, whose `enc` is the stanza's argument."""

    _SUITE = hpke.Suite("x-wing", "hkdf-sha256", "chacha20-poly1305")
    _INFO = b"age-encryption.org/" + _X_WING_KIND.encode()

    @classmethod
    def kind_of(cls, scheme: str) -> str:
        return _X_WING_KIND

    def _is_valid(self) -> bool:
        return super()._is_valid() and not has_low_order(self.data)

    def seal(self, file_key: bytes) -> bytes:
        record = to_rows([file_key])
        sealed = self._SUITE.seal(to_rows([self.data]), record, self._INFO, check_keys=False)
        ops.wipe([record])
        return to_bytes(sealed)

    def open(self, sealed: list[bytes], decapsulator: Decapsulator) -> bytes | None:
        return self._first(*self._SUITE.open(decapsulator, to_rows(sealed), self._INFO))  # as one replay

    def open_with(self, sealed: list[bytes], secrets: Tensor) -> bytes | None:
        aad, size = torch.empty(len(sealed), 0, dtype=torch.uint8, device=CPU), self.kem.ciphertext_bytes
        opened = hpke_open(to_rows(sealed), size, secrets, aad, None, list(self._INFO), self._SUITE._names())
        ops.wipe([secrets])
        return self._first(*opened)

    @staticmethod
    def _first(records: Tensor, ok: Tensor) -> bytes | None:
        return next((key for key, fits in zip(take_rows(records), ok.tolist(), strict=True) if fits), None)

    @classmethod
    def format(cls, scheme: str, sealed: bytes) -> Stanza:
        return Stanza(_X_WING_KIND, [encode_base64(sealed[:-WRAPPED_BYTES])], sealed[-WRAPPED_BYTES:])

    def _parse(self, stanza: Stanza) -> bytes:
        return stanza.expect(1, WRAPPED_BYTES).share(self.kem.ciphertext_bytes) + stanza.body


def type_of(scheme: str) -> type[PublicKey]:
    return XWingPublicKey if scheme == X_WING else PublicKey


def scheme_of(kind: str) -> str:
    """Another program's kind of stanza keeps its name."""
    return X_WING if kind == _X_WING_KIND else kind.removeprefix(_OWN_KIND)


def placeholder(scheme: str) -> Stanza:
    """As long as any stanza of this scheme."""
    return type_of(scheme).format(scheme, bytes(kem.get(scheme).ciphertext_bytes + WRAPPED_BYTES))


class SecretKey:
    """`secret` is the keygen coins or, from a PEM file, the expanded key."""

    def __init__(self, public: PublicKey, secret: bytes) -> None:
        self.public, self.secret, self.scheme = public, secret, public.kem.name
        self._is_coins = len(secret) == public.kem.keygen_coin_bytes
        self._prepared: Decapsulator | None = None

    def unwrap(self, stanzas: Sequence[Stanza]) -> bytes | None:
        if not (sealed := self.public.candidates(stanzas)):
            return None
        if self._prepared is None:  # no cached_property, whose lock a forked child could find taken
            scheme, secret = self.public.kem, to_tensor(self.secret)
            self._prepared = scheme.decapsulator(scheme.keygen(coins=secret).secret_key if self._is_coins else secret)
        return self.public.open(sealed, self._prepared)

    def text(self) -> str:
        if not self._is_coins:
            raise TypeError("an identity from a PEM or DER file has no text. Keep that file.")
        return key_text.encode(key_text.SECRET, self.scheme, self.secret).upper()


class ExternalKey:
    """Asked about one ciphertext at a time, since each call may cross a network and cost money."""

    def __init__(self, public: PublicKey, decapsulate: Callable[[bytes], bytes], max_calls: int | None = None) -> None:
        self.public, self.decapsulate, self.max_calls, self.scheme = public, decapsulate, max_calls, public.kem.name

    def unwrap(self, stanzas: Sequence[Stanza]) -> bytes | None:
        sealed = self.public.candidates(stanzas)
        for one in sealed[: self.max_calls]:
            if file_key := self.public.open_with([one], self._secret_of(one[:-WRAPPED_BYTES])):
                return file_key
        if self.max_calls is not None and len(sealed) > self.max_calls:
            raise WrongKeyError(
                f"the file has {len(sealed)} recipients of {self.scheme}, and an external identity fits none of the "
                f"first {self.max_calls}, which are all that its max_calls allows it to try."
            )
        return None

    def _secret_of(self, ciphertext: bytes) -> Tensor:
        secret, size = self.decapsulate(ciphertext), self.public.kem.shared_secret_bytes
        if not isinstance(secret, bytes | bytearray | memoryview):
            raise TypeError(f"an external identity's decapsulate must return bytes, got {type(secret).__name__}.")
        if len(secret) != size:
            raise ValueError(f"an external identity's decapsulate must return {size} bytes, got {len(secret)}.")
        return to_rows([bytes(secret)])

    def text(self) -> str:
        raise TypeError("an external identity's secret is kept elsewhere, so it has no text.")
