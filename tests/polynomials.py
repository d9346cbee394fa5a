"""Between NumPy polynomials and the padded rows that ops take, and the engines that multiply them."""

import numpy as np
import pytest
import torch
from reference import rings
from support import seeded

import torchkem
from torchkem import ops
from torchkem.rings import PolynomialRing

_ON_CUDA = [pytest.param(name, "cuda", id=f"cuda-{name}", marks=pytest.mark.cuda) for name in PolynomialRing.ENGINES]
every_engine = pytest.mark.parametrize(("engine", "place"), [pytest.param("auto", "cpu", id="cpu"), *_ON_CUDA])


def polys(arrays, device, padding=0x5A5A):
    a = np.array(arrays).astype(np.int16)
    n = a.shape[1]
    return torch.from_numpy(np.pad(a, ((0, 0), (0, ops.padded(n) - n)), constant_values=padding)).to(device)


def assert_polys(result, expected):
    assert torch.equal(result.cpu(), polys(expected, "cpu", padding=0))


def any_bits(label, dtype, *shape):
    return seeded(label, *shape[:-1], shape[-1] * dtype.itemsize).view(dtype)


def check_convolve(a, b, q, ring, engine, place, b_bound=None):
    a, b = torch.as_tensor(a), torch.as_tensor(b)
    product = torchkem.convolve(a.to(place), b.to(place), q, ring=ring, engine=engine, b_bound=b_bound)

    a, b = torch.broadcast_tensors(a, b)
    assert (product.shape, product.dtype, product.device.type) == (a.shape, torch.int32, place)
    assert product.is_contiguous()
    a, b, product = (x.cpu().numpy().reshape(-1, x.shape[-1]).tolist() for x in (a, b, product))
    known = {pair: None for pair in zip(map(tuple, a), map(tuple, b), strict=True)}
    known = {pair: rings.convolve(*pair, q, ring) for pair in known}
    wrong = [i for i, line in enumerate(product) if line != known[tuple(a[i]), tuple(b[i])]]
    assert wrong == []


def check_matrix(ring, a, b, b_bits, place, transposed=False):
    """a is [rows, height, depth, n] and b is [rows, depth, n]."""
    _, height, depth, n = a.shape
    rows = max(len(a), len(b))
    a_rows, b_rows = (polys(x.reshape(-1, n), place).view(len(x), -1) for x in (a.swapaxes(1, 1 + transposed), b))

    product = ring.multiply(a_rows, b_rows, b_bits, height=height, depth=depth, transposed=transposed)

    def dot(line, vector):
        return np.sum([rings.convolve(*pair, ring.q, ring.kind) for pair in zip(line, vector, strict=True)], axis=0)

    pairs = zip(np.repeat(a, rows // len(a), axis=0), np.repeat(b, rows // len(b), axis=0), strict=True)
    assert_polys(product.view(rows * height, -1), [dot(line, y) % ring.q for x, y in pairs for line in x])
