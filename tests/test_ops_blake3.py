"""BLAKE3 of each MiB, against the `blake3` package."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from reference.signing import MIB, digests
from support import as_bytes, seeded

from torchkem import ops

pytestmark = pytest.mark.kernels
DATA = seeded("blake3", 3 * MIB + 100)


def check(tensors):
    found = ops.blake3_pieces(tensors)
    assert (found.device, found.shape[1]) == (tensors[0].device, 32)
    assert as_bytes(found) == digests([as_bytes(tensor.flatten().view(torch.uint8)) for tensor in tensors])


def test_a_known_answer(device):
    found = ops.blake3_pieces([torch.tensor(list(b"abc"), dtype=torch.uint8, device=device)])
    assert as_bytes(found).hex() == "6437b3ac38465133ffb63b75273a8db548c558465d79db03fd359c6cd5bd9d85"


def test_every_length_of_a_block_and_around_each_boundary(device):
    # Each has memory of its own, so that a sanitizer sees a read past its end.
    sizes = [*range(130), *(1024 * chunks + more for chunks in (1, 2, 16, 17) for more in (-64, -1, 0, 1, 64, 65))]
    check([DATA[:size].to(device, copy=True) for size in sizes])


def test_trees_of_many_shapes(device):
    counts = [*range(1, 36), 63, 64, 65, 255, 256, 257, 511, 513, 769, 1023, 1024]
    check([DATA[: 1024 * count - count % 2].to(device, copy=True) for count in counts])


@pytest.mark.parametrize("value", [0, 255])
def test_extreme_bytes(device, value):
    check([torch.full([MIB + 1025], value, dtype=torch.uint8, device=device)])


def test_every_alignment(device):
    check([DATA[: start + 17 * 1024 + 70].to(device, copy=True)[start:] for start in range(17)])


def test_each_tensor_is_cut_from_its_own_start(device):
    data = DATA.to(device)
    check([data[: MIB + 8].view(torch.float64), data[:0], data[2:].view(torch.bfloat16), data[:MIB].view(4, -1)])
    assert ops.blake3_pieces([data[:0]]).shape == (0, 32)


@given(
    st.lists(st.tuples(st.integers(0, 40), st.integers(0, 5000) | st.integers(0, MIB + 5000)), min_size=1, max_size=3)
)
def test_any_tensors(device, spans):
    check([DATA[: start + size].to(device, copy=True)[start:] for start, size in spans])


def test_what_is_not_contiguous_is_refused(device):
    for tensors in ([DATA[:100].to(device)[::2]], []):
        with pytest.raises((RuntimeError, NotImplementedError), match="torchkem"):
            ops.blake3_pieces(tensors)


@pytest.mark.cuda
def test_a_tensor_of_over_4_gib():
    data = DATA[:MIB].cuda().repeat(4098)[:-5]
    data[-1] ^= 1
    found = ops.blake3_pieces([data])
    assert as_bytes(found[:-1]) == digests([as_bytes(DATA[:MIB])]) * 4097
    assert as_bytes(found[-1]) == digests([as_bytes(data[4097 * MIB :])])
