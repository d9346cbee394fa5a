"""The AES-256 generator behind NIST's known-answer files."""

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes


class Generator:
    def __init__(self, seed):
        self.key, self.counter = bytes(32), 0
        self._update(seed)

    def draw(self, size):
        data = self._blocks(size)
        self._update(bytes(48))
        return data

    def _blocks(self, size):
        start = (self.counter + 1) % 2**128
        self.counter += -(-size // 16)
        return Cipher(algorithms.AES(self.key), modes.CTR(start.to_bytes(16))).encryptor().update(bytes(size))

    def _update(self, data):
        state = bytes(a ^ b for a, b in zip(self._blocks(48), data, strict=True))
        self.key, self.counter = state[:32], int.from_bytes(state[32:])
