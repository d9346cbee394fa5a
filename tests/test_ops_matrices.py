"""The ops that make, sample and encode matrices, each against the plain reference."""

import numpy as np
import pytest
import torch
from reference import frodo
from support import byte_rows, seeded, seeded_ints

from torchkem import ops

pytestmark = pytest.mark.kernels

either_order = pytest.mark.parametrize("transposed", [False, True])
SHAPES = [(1, 1), (3, 8), (11, 70), (256, 1), (8, 976)]


def stored(matrices, transposed=False):
    """[rows, lines, length] as the ops hold it."""
    matrices = matrices.swapaxes(1, 2) if transposed else matrices
    padded = np.pad(matrices.astype(np.int64), [(0, 0), (0, 0), (0, -matrices.shape[2] % 64)])
    return torch.from_numpy(padded.astype(np.int16)).flatten(1)


@either_order
@pytest.mark.parametrize(
    ("aes", "n", "first", "count"),
    [
        (True, 8, 0, 8),
        (True, 328, 250, 70),
        (True, 328, 290, 37),
        (True, 64, 0, 64),
        (True, 328, 71, 257),
        (True, 2048, 1920, 128),
        (False, 1, 0, 1),
        (False, 63, 2, 61),
        (False, 84, 0, 64),
        (False, 339, 200, 131),
    ],
)
def test_strips_of_the_matrix(device, aes, n, first, count, transposed):
    seeds = seeded("seeds", 3, 16, device=device)

    strips = ops.expand_matrix(seeds, n, first, count, transposed, aes)

    expected = np.stack([frodo.matrix(seed, n, aes)[first : first + count] for seed in byte_rows(seeds)])
    assert torch.equal(strips.cpu(), stored(expected, transposed))


@pytest.mark.parametrize("small", [False, True])
@pytest.mark.parametrize("thresholds", sorted({p.T for p in frodo.PARAMETERS.values()}), ids=len)
def test_noise_of_every_word(device, thresholds, small):
    words = np.arange(1 << 16).reshape(4, 8, 2048)

    noise = ops.sample_matrix(stored(words).to(device), thresholds, 8, 2048, False, small)

    assert noise.dtype == (torch.int8 if small else torch.int16)
    assert torch.equal(noise.cpu().short(), stored(frodo.sample(thresholds, words)))


@either_order
@pytest.mark.parametrize(("lines", "length"), SHAPES)
def test_noise_fills_a_matrix_row_by_row(device, lines, length, transposed):
    words = seeded_ints("words", 0, 1 << 16, 3, *((length, lines) if transposed else (lines, length)))
    flat, thresholds = torch.from_numpy(words).flatten(1).to(device, torch.int16), frodo.LEVELS[0][-1]

    noise = ops.sample_matrix(flat, thresholds, lines, length, transposed, False)

    assert torch.equal(noise.cpu(), stored(frodo.sample(thresholds, words), transposed))


@either_order
@pytest.mark.parametrize("bits", [8, 11, 15, 16])
@pytest.mark.parametrize(("lines", "length"), SHAPES)
def test_fields_are_reduced_and_most_significant_first(device, lines, length, bits, transposed):
    shape = (length, lines) if transposed else (lines, length)
    entries = seeded_ints("entries", 0, 1 << 16, 3, *shape)
    entries[0] = 0xFFFF

    packed = ops.pack_matrix(stored(entries, transposed).to(device), bits, lines, length, transposed)
    assert byte_rows(packed) == [frodo.pack(one, bits) for one in entries]

    junk = seeded("junk", *packed.shape, device=device)
    expected = np.stack([frodo.unpack(one, bits, *shape) for one in byte_rows(junk)])
    assert torch.equal(ops.unpack_matrix(junk, bits, lines, length, transposed).cpu(), stored(expected, transposed))


def test_sizes_that_would_leave_memory_are_refused(device):
    seed = seeded("seed", 1, 16, device=device)
    wide, small = (torch.zeros(2, 128, dtype=dtype, device=device) for dtype in (torch.int16, torch.int8))
    for call in [
        lambda: ops.expand_matrix(seed, 20, 0, 20, False, True),
        lambda: ops.expand_matrix(seed, 24, 8, 20, False, False),
        lambda: ops.sample_matrix(wide, [1] * 13, 2, 64, False, False),
        lambda: ops.pack_matrix(wide, 17, 2, 64, False),
        lambda: ops.matrix_product(wide, small, None, 1, 2, 0, 1, 17, 0),
        lambda: ops.matrix_product(wide, small, None, 2, 1, 128, 1, 17, 0),
        lambda: ops.matrix_product(wide, small, None, 2, 1, 8, 1, 17, 0),
        lambda: ops.matrix_product(wide, small, wide, 2, 1, 0, 1, 17, 0),
        lambda: ops.matrix_product(wide, small, None, 2, 2, 0, 1, 1, 0),
        lambda: ops.matrix_product(wide, small, None, 2, 2, 0, 1, 17, 4),
    ]:
        with pytest.raises(RuntimeError, match="torchkem: "):
            call()
