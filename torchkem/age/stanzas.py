"""Which recipients may share a file, and unwrapping its file key with the first identity that fits."""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Protocol

from torchkem.age import post_quantum
from torchkem.age.classic import Passphrase, X25519Key
from torchkem.age.header import MAX_STANZAS, Stanza, damaged
from torchkem.errors import CorruptFileError, WrongKeyError

# A file is as weak as its weakest stanza, and each of these has at least the strength of ML-KEM-768.
MAY_MIX = "x-wing", "ml-kem-768", "ml-kem-1024"

_ADVICE = {
    Passphrase.scheme: "It is encrypted with a passphrase: give the right one to Identity.from_passphrase, or with -p.",
    X25519Key.scheme: "It is encrypted to a classic X25519 key, whose identity starts with AGE-SECRET-KEY-1.",
}


class Wrapper(Hashable, Protocol):
    @property
    def scheme(self) -> str: ...

    def wrap(self, file_key: bytes) -> Stanza: ...


class Unwrapper(Protocol):
    @property
    def scheme(self) -> str: ...

    def unwrap(self, stanzas: Sequence[Stanza]) -> bytes | None:
        """None if no stanza is for this key. A malformed one of its kind is a CorruptFileError."""


def placeholders(recipients: Sequence[Wrapper]) -> list[Stanza]:
    """Stanzas of the right size, if these recipients can share a file."""
    of_scheme = {scheme: post_quantum.placeholder(scheme) for scheme in {one.scheme for one in recipients}}
    if len(of_scheme) > 1 and not of_scheme.keys() <= {*MAY_MIX}:
        raise ValueError(
            f"all recipients must use one scheme, or any of {', '.join(MAY_MIX)}, since a file is as weak as its "
            f"weakest; got {sorted(of_scheme)}."
        )
    if len(recipients) > MAX_STANZAS:
        raise ValueError(f"a file may have at most {MAX_STANZAS} recipients, got {len(recipients)}.")
    return [of_scheme[one.scheme] for one in recipients]


def unwrap(stanzas: Sequence[Stanza], identities: Sequence[Unwrapper]) -> bytes:
    """An identity that fails, as a KMS does in an outage, gives way to the next. If none fits, its error is raised."""
    if len(stanzas) > 1 and any(stanza.kind == Passphrase.scheme for stanza in stanzas):
        raise damaged("a passphrase must be its only recipient")
    failures: list[Exception] = []
    for identity in identities:
        try:
            if file_key := identity.unwrap(stanzas):
                return file_key
        except CorruptFileError:
            raise
        except Exception as error:
            failures.append(error)
    if not failures:
        raise WrongKeyError(_why_none_fits(stanzas, identities))
    first, *others = failures
    first.add_note("torchkem: an identity failed with this error, and no other identity opens the file.")
    for other in others:
        first.add_note(f"torchkem: another failed with {type(other).__name__}: {other}")
    raise first


def summary(stanzas: Sequence[Stanza], most: int | None = None) -> str:
    """How many recipients each scheme has. Another program's stanza counts under its kind."""
    counts = Counter(post_quantum.scheme_of(stanza.kind)[:40] for stanza in stanzas)
    return ", ".join(f"{count} of {scheme}" for scheme, count in counts.most_common(most))


def _why_none_fits(stanzas: Sequence[Stanza], identities: Sequence[Unwrapper]) -> str:
    ours, kinds = ", ".join(sorted({one.scheme for one in identities})), " ".join({one.kind for one in stanzas})
    advice = _ADVICE.get(kinds, "Use the key file whose public key the file was encrypted to.")
    return f"no identity given ({ours}) fits any of the file's recipients ({summary(stanzas, 4)}). {advice}"
