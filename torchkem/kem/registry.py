"""Every scheme, by name and engine."""

from dataclasses import replace

from torchkem.batch.checks import fold
from torchkem.errors import quoted
from torchkem.kem import ctru_prime, frodo, lac, ml_kem, newhope, ntru, saber, x_wing
from torchkem.kem.scheme import Scheme

SCHEMES: tuple[Scheme, ...] = (
    *ml_kem.SCHEMES,
    *x_wing.SCHEMES,
    *ntru.SCHEMES,
    *saber.SCHEMES,
    *frodo.SCHEMES,
    *ctru_prime.SCHEMES,
    *newhope.SCHEMES,
    *lac.SCHEMES,
)


def _variant(scheme: Scheme, engine: str) -> Scheme:
    variant = replace(scheme, engine=engine)
    _ = variant.sizes  # torch.compile cannot trace the first read of a cached property
    return variant


_BY_NAME = {
    fold(scheme.name): {engine: _variant(scheme, engine) for engine in ("auto", *scheme.cuda_engines)}
    for scheme in SCHEMES
}


def schemes() -> list[str]:
    """Lists the key encapsulation schemes. Signature schemes are not among them: see `dsa.get`.

    Returns:
        The names that `get` accepts.

    Example:
        >>> torchkem.schemes()[:4]
        ['ml-kem-512', 'ml-kem-768', 'ml-kem-1024', 'x-wing']
    """
    return [scheme.name for scheme in SCHEMES]


def find(name: str, engine: str) -> Scheme:
    if not isinstance(name, str):
        raise TypeError(f"a scheme's name must be a str such as 'ml-kem-768', got {type(name).__name__}.")
    engines = _BY_NAME.get(fold(name))
    if engines is None:
        raise ValueError(f"there is no scheme {quoted(name)}; choose from {', '.join(schemes())}.")
    if not isinstance(engine, str) or engine not in engines:
        raise ValueError(f"{engines['auto'].title} has no engine {quoted(engine)}; choose from {', '.join(engines)}.")
    return engines[engine]
