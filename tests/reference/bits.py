import numpy as np


def pack(values, bits):
    """Little-endian fields; the last byte is filled with zeros."""
    planes = np.asarray(values, np.int64).reshape(-1, 1) >> np.arange(bits) & 1
    return np.packbits(planes.astype(np.uint8), bitorder="little").tobytes()


def unpack(data, bits, count=None):
    string = np.unpackbits(np.frombuffer(data, np.uint8), bitorder="little").astype(np.int64)
    count = len(string) // bits if count is None else count
    return string[: count * bits].reshape(count, bits) @ (1 << np.arange(bits))
