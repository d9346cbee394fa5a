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
    """What `Suite.open` returns. Its `repr` shows shapes only.

    Attributes:
        records: The decrypted messages, uint8 [..., width], padded with zeros. One that failed is all zeros.
        ok: bool [...]: whether each one opened. Check it, since a failure raises nothing.
    """

    records: Tensor
    ok: Tensor

    def __repr__(self) -> str:
        return describe_fields(self)


class Requested(NamedTuple):
    """What `Suite.request` returns.

    Attributes:
        sealed: The encrypted requests to send, as from `Suite.seal`.
        contexts: What the client keeps, to open the replies.
    """

    sealed: Tensor
    contexts: ClientContexts


class Accepted(NamedTuple):
    """What `Suite.accept` returns. Its `repr` shows shapes only.

    Attributes:
        records, ok: The decrypted requests and whether each one opened, as in `Opened`.
        contexts: What the server keeps, to encrypt the replies.
    """

    records: Tensor
    ok: Tensor
    contexts: ServerContexts

    def __repr__(self) -> str:
        return f"Accepted(records={describe(self.records)}, ok={describe(self.ok)}, contexts={self.contexts})"


class Suite:
    """Encrypts many short messages to public keys at once, with HPKE (RFC 9180). Both sides must use the same suite.

    Tensors are uint8. The last dimension is the bytes of one message or key, called a row. Those before it are the
    batch, and broadcast. A message is also called a record. A sealed row is enc || ciphertext || tag, where enc is the
    KEM's ciphertext.

    Args:
        kem: The keys' scheme: "x-wing", "ml-kem-512", "ml-kem-768" or "ml-kem-1024", or such a `KEM`.
        kdf: The key derivation: "hkdf-sha256", "hkdf-sha384", "hkdf-sha512", "shake128" or "shake256".
        aead: The cipher: "chacha20-poly1305", "aes-128-gcm" or "aes-256-gcm".

    Attributes:
        kem: The `KEM`, whose `keygen` makes the keys.
        kdf, aead: Their names.
        overhead: How many bytes longer a sealed row is than its record.

    Raises:
        ValueError: A name is not one of these.

    Example:
        >>> suite = torchkem.hpke.Suite("ml-kem-768", aead="aes-256-gcm")
        >>> suite.kem.name, suite.overhead
        ('ml-kem-768', 1104)
    """

    def __init__(self, kem: str | KEM = "x-wing", kdf: str = "hkdf-sha256", aead: str = "chacha20-poly1305") -> None:
        name = _choose("KEM", kem.name if isinstance(kem, KEM) else kem, KEM_IDS)
        self.kem = kem if isinstance(kem, KEM) else get(name)
        self.kdf = _choose("KDF", kdf, KDFS)
        self.aead = _choose("AEAD", aead, AEAD_IDS)
        self.overhead = self.kem.ciphertext_bytes + TAG_BYTES

    @property
    def reply_nonce_bytes(self) -> int:
        """The length of the random nonce that starts each reply: 16 with AES-128-GCM, and otherwise 32."""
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
        """Encrypts each message under a fresh secret of its own.

        Args:
            public_key: One key or a batch of them, as a tensor or as the module that `kem.encapsulator` prepares.
            records: The messages, uint8 [..., width]. A call takes up to 2**24 rows, of up to 16 MiB each once sealed.
            info: Bytes that name the purpose, the same for every row. `open` must be given the same.
            aad: uint8 [..., any width] that is authenticated, but not encrypted or sent. `open` must be given the same.
            lengths: For padded records, an integer tensor of the batch shape: how many bytes of each to encrypt.
            check_keys: Whether to run the standard's check of a key that comes as a tensor.

        Returns:
            uint8 [..., width + overhead]. With `lengths`, a row has `lengths + overhead` bytes to send, then zeros.

        Raises:
            InvalidKeyError: A key fails the check.
            TypeError: An argument has the wrong type or dtype.
            ValueError: A size, batch shape or device is wrong, or one of `lengths` lies outside [0, width].
            RuntimeError: A CUDA graph would capture the check of the keys or of `lengths`. Each waits for the GPU.

        Example:
            >>> suite = torchkem.hpke.Suite()
            >>> sealed = suite.seal(suite.kem.keygen().public_key, torch.zeros(2, 16, dtype=torch.uint8))
            >>> sealed.shape == (2, 16 + suite.overhead)
            True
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
        """Decrypts each sealed row. One that fails, for any reason, raises nothing: it gives zeros, with `ok` false.

        This never waits for the GPU, so it does not check a key that comes as a tensor: a damaged one opens nothing.

        Args:
            secret_key: One key or a batch of them, as a tensor or as the module that `kem.decapsulator` prepares.
            sealed: The encrypted messages, uint8 [..., width + overhead].
            info, aad: What `seal` was given.
            lengths: For padded rows, an integer tensor of the batch shape: each one's length, `overhead` included.

        Returns:
            A named tuple of `records`, uint8 [..., width], padded with zeros, and `ok`, bool [...].

        Raises:
            TypeError: An argument has the wrong type or dtype.
            ValueError: A size, batch shape or device is wrong.

        Example:
            >>> suite = torchkem.hpke.Suite()
            >>> public_key, secret_key = suite.kem.keygen()
            >>> records, lengths = torchkem.hpke.pack([b"hello", b"hi"])
            >>> sealed = suite.seal(public_key, records, lengths=lengths)
            >>> sealed[1, 0] ^= 1  # damage the second
            >>> records, ok = suite.open(secret_key, sealed, lengths=lengths + suite.overhead)
            >>> ok.tolist(), torchkem.hpke.unpack(records, lengths * ok)
            ([True, False], [b'hello', b''])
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
        """Like `seal`, for a client that expects a reply to each message.

        Args:
            public_key, records, info, aad, lengths, check_keys: As for `seal`.

        Returns:
            A named tuple of `sealed`, as from `seal`, and `contexts`, to open the replies and export secrets with.

        Raises:
            InvalidKeyError, TypeError, ValueError, RuntimeError: As for `seal`.

        Example:
            >>> suite = torchkem.hpke.Suite()
            >>> sealed, contexts = suite.request(suite.kem.keygen().public_key, torch.zeros(2, 16, dtype=torch.uint8))
            >>> contexts
            <ClientContexts [2] of x-wing hkdf-sha256 chacha20-poly1305 on cpu>
        """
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
        """Like `open`, for a server that will reply to each message.

        Args:
            secret_key, sealed, info, aad, lengths: As for `open`.

        Returns:
            A named tuple of `records` and `ok`, as from `open`, and `contexts`, to reply and export secrets with. A row
            that failed to open can do neither.

        Raises:
            TypeError, ValueError: As for `open`.

        Example:
            >>> suite = torchkem.hpke.Suite()
            >>> public_key, secret_key = suite.kem.keygen()
            >>> sealed, client = suite.request(public_key, torchkem.hpke.pack([b"hello"])[0])
            >>> records, ok, server = suite.accept(secret_key, sealed)
            >>> torchkem.hpke.unpack(records), ok.tolist()
            ([b'hello'], [True])
        """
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
