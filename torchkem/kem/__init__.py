"""Key encapsulation: `base` is the public class, and each scheme has a file of its own."""

from torchkem.kem.base import KEM, get
from torchkem.kem.modules import Decapsulator, Encapsulator
from torchkem.kem.registry import schemes
from torchkem.kem.results import Encapsulation, KeyPair

__all__ = ["KEM", "Decapsulator", "Encapsulation", "Encapsulator", "KeyPair", "get", "schemes"]
