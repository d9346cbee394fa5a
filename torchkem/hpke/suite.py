"""The public face of HPKE: the part of each call that torch.compile traces."""

from collections.abc import Hashable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from torchkem import ops
from torchkem.batch import replay
from torchkem.batch.broadcasting import as_rows
from torchkem.batch.checks import describe, describe_fields, fold
from torchkem.errors import quoted
from torchkem.hpke import calls
from torchkem.hpke.checks import SuiteChecks
from torchkem.hpke.replies import ClientContexts, ServerContexts
from torchkem.hpke.schedule import AEAD_IDS, KDFS, KEM_IDS, reply_nonce_bytes
from torchkem.kem import KEM, Decapsulator, Encapsulator, get
from torchkem.ops.ciphers import TAG_BYTES

_REPLAYED_INFO_BYTES = 1024  # a label keeps them


class Opened(NamedTuple):
    records: Tensor
    ok: Tensor

    def __repr__(self) -> str:
        return describe_fields(self)


class Requested(NamedTuple):
    sealed: Tensor
    contexts: ClientContexts


class Accepted(NamedTuple):
    records: Tensor
    ok: Tensor
    contexts: ServerContexts

    def __repr__(self) -> str:
        return f"Accepted(records={describe(self.records)}, ok={describe(self.ok)}, contexts={self.contexts})"


class Suite:
    """A KEM, a KDF and an AEAD. A sealed row is enc || ciphertext || tag, `overhead` bytes longer than its record.

    Tensors are uint8 with the bytes last, and the dimensions before those broadcast. `lengths` has only the batch
    dimensions. `info` is the same for every row.
    """

    def __init__(self, kem: str | KEM = "x-wing", kdf: str = "hkdf-sha256", aead: str = "chacha20-poly1305") -> None:
        name = _choose("KEM", kem.name if isinstance(kem, KEM) else kem, KEM_IDS)
        self.kem = kem if isinstance(kem, KEM) else get(name)
        self.kdf = _choose("KDF", kdf, KDFS)
        self.aead = _choose("AEAD", aead, AEAD_IDS)
        self.overhead = self.kem.ciphertext_bytes + TAG_BYTES

    @property
    def reply_nonce_bytes(self) -> int:
        return reply_nonce_bytes(self._names())

    def seal(
        self,
        public_key: Tensor | Encapsulator,
        records: Tensor,
        info: bytes = b"",
        aad: Tensor | None = None,
        lengths: Tensor | None = None,
        *,
        check_keys: bool = True,
    ) -> Tensor:
        """Encrypts each row, or its first `lengths` bytes, under an encapsulation of its own. Zeros follow the tag.

        A bad length is a ValueError, and a bad key an InvalidKeyError. Either check waits for the GPU.
        """
        call = partial(self._seal, public_key, records, info, aad, lengths, check_keys, False)
        return self._replayed(("seal", bool(check_keys)), call, public_key, records, info, aad, lengths)[0]

    def open(
        self,
        secret_key: Tensor | Decapsulator,
        sealed: Tensor,
        info: bytes = b"",
        aad: Tensor | None = None,
        lengths: Tensor | None = None,
    ) -> Opened:
        """Decrypts each row, or its first `lengths` bytes. One that fails for any reason is zeros, with `ok` false.

        This never waits for the GPU, so it does not check a key that comes as a tensor: a damaged one opens nothing.
        """
        call = partial(self._open, secret_key, sealed, info, aad, lengths, False)
        return Opened(*self._replayed("open", call, secret_key, sealed, info, aad, lengths))

    def request(
        self,
        public_key: Tensor | Encapsulator,
        records: Tensor,
        info: bytes = b"",
        aad: Tensor | None = None,
        lengths: Tensor | None = None,
        *,
        check_keys: bool = True,
    ) -> Requested:
        """`seal`, and each row's context, to export secrets from and to open its reply with."""
        call = partial(self._seal, public_key, records, info, aad, lengths, check_keys, True)
        sealed, secret, enc = self._replayed(
            ("request", bool(check_keys)), call, public_key, records, info, aad, lengths
        )
        ok = sealed.new_ones(sealed.shape[:-1], dtype=torch.bool)
        return Requested(sealed, ClientContexts(self._names(), secret, enc, ok))

    def accept(
        self,
        secret_key: Tensor | Decapsulator,
        sealed: Tensor,
        info: bytes = b"",
        aad: Tensor | None = None,
        lengths: Tensor | None = None,
    ) -> Accepted:
        """`open`, and each row's context, to export secrets from and to reply with. A row that fails can do neither."""
        call = partial(self._open, secret_key, sealed, info, aad, lengths, True)
        records, ok, secret, enc = self._replayed("accept", call, secret_key, sealed, info, aad, lengths)
        return Accepted(records, ok, ServerContexts(self._names(), secret, enc, ok.clone()))

    def _replayed(
        self, verb: Hashable, call: replay.Call, key: Any, data: Any, info: Any, aad: Any, lengths: Any
    ) -> Sequence[Tensor]:
        """The whole call, where one replay can stand for it. Otherwise the KEM's part and the rest each have theirs."""
        is_module = type(key) in (Encapsulator, Decapsulator) and not (key._forward_hooks or key._forward_pre_hooks)
        if torch.compiler.is_compiling() or type(info) is not bytes or len(info) > _REPLAYED_INFO_BYTES:
            return call()
        inputs = [*key._key, data] if is_module else [key, data]
        inputs += [] if aad is None else [aad]
        inputs += (
            []
            if lengths is None
            else [lengths[..., None] if type(lengths) is Tensor and not lengths.is_sparse else lengths]
        )
        scheme = key._scheme if is_module else self.kem._scheme
        names = self.kem.name, self.kdf, self.aead, scheme.name, scheme.engine
        return replay.run((verb, names, type(key).__name__, info, aad is None, lengths is None), inputs, None, call)

    def _seal(
        self,
        public_key: Tensor | Encapsulator,
        records: Tensor,
        info: bytes,
        aad: Tensor | None,
        lengths: Tensor | None,
        check_keys: bool,
        keep: bool,
    ) -> list[Tensor]:
        checks = SuiteChecks(self.kem, self.kdf, "request" if keep else "seal")
        key = checks.key(public_key, "public_key", Encapsulator)
        records, aad, lengths = checks.rows(key, records, "records", aad, lengths, self.overhead)
        context, batch = checks.info(info), records.shape[:-1]

        if isinstance(public_key, Tensor):
            enc, secret = self.kem.encaps(public_key, batch, check_keys=check_keys)
        else:
            enc, secret = public_key(batch)
        sealed = calls.hpke_seal(records, enc, secret, aad, lengths, context, self._names())
        kept = [calls.hpke_exporter_secret(secret, context, self._names()), enc] if keep else []
        ops.discard(secret, sealed)
        return [sealed, *kept]

    def _open(
        self,
        secret_key: Tensor | Decapsulator,
        sealed: Tensor,
        info: bytes,
        aad: Tensor | None,
        lengths: Tensor | None,
        keep: bool,
    ) -> list[Tensor]:
        checks = SuiteChecks(self.kem, self.kdf, "accept" if keep else "open")
        key = checks.key(secret_key, "secret_key", Decapsulator)
        sealed, aad, lengths = checks.rows(key, sealed, "sealed", aad, lengths, 0)
        context, size = checks.info(info), self.kem.ciphertext_bytes

        # A batch whose every request is too short is the clients' fault, and must not stop a server.
        enc = sealed[..., :size] if sealed.shape[-1] >= size else nn.functional.pad(sealed, (0, size))[..., :size]
        if enc.is_cuda or keep:  # decaps makes no copy on a GPU. A compiler would drop `clone`
            enc = ops.concat([as_rows(enc)]).view(enc.shape)
        secret = (
            self.kem.decaps(secret_key, enc, check_keys=False) if isinstance(secret_key, Tensor) else secret_key(enc)
        )
        records, ok = calls.hpke_open(sealed, size, secret, aad, lengths, context, self._names())
        kept = [calls.hpke_exporter_secret(secret, context, self._names()), enc] if keep else []
        ops.discard(secret, records)
        return [records, ok, *kept]

    def _names(self) -> str:
        return f"{self.kem.name} {self.kdf} {self.aead}"

    def __repr__(self) -> str:
        return f"torchkem.hpke.Suite({self.kem.name!r}, kdf={self.kdf!r}, aead={self.aead!r})"


def _choose(kind: str, name: object, names: Iterable[str]) -> str:
    for known in names:
        if isinstance(name, str) and fold(name) == fold(known):
            return known
    raise ValueError(f"HPKE has no {kind} {quoted(name)} here; choose from {', '.join(names)}.")
