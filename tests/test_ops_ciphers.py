"""X25519 and ChaCha20-Poly1305 against `cryptography`."""

import itertools

import pytest
import torch
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from hypothesis import given
from hypothesis import strategies as st
from reference import age, x_wing
from reference.age import CHUNK
from support import PAST_FEW_POINTS, as_bytes, byte_rows, misaligned, row, rows, seeded

from torchkem import ops
from torchkem.age.file_key import LOW_ORDER_POINTS
from torchkem.host import to_tensor

pytestmark = pytest.mark.kernels
KEY = seeded("key", 32)
P = x_wing.P


def in_every_layout(op, *operands):
    """The rows of `op`, which must not depend on how many there are. Few and many take different kernels."""
    results = op(*map(misaligned, operands))
    if results.is_cuda:
        for count in (1, 2, PAST_FEW_POINTS - 1, PAST_FEW_POINTS):
            chosen = torch.arange(count, device=results.device) % len(results)
            assert torch.equal(op(*(operand[chosen] for operand in operands)), results[chosen])
    else:
        assert torch.equal(
            torch.cat([op(*few) for few in zip(*(one.split(2) for one in operands), strict=True)]), results
        )
    return byte_rows(results)


def edge_points():
    numbers = [
        *LOW_ORDER_POINTS,
        *range(2, 10),
        *range(P - 4, P + 3),
        P + 9,
        2**255 - 1,
        2**255,
        2**255 + 9,
        2**256 - 1,
    ]
    numbers += [2**bit - 1 for bit in (26, 32, 51, 77, 128, 224, 230, 254)] + [2**255 - 2**bit for bit in (32, 51, 224)]
    return [u.to_bytes(32, "little") for u in numbers]


def edge_scalars():
    # The last is -1 in the base point's group, so that small points give small results.
    order = 2**252 + 27742317777372353535851937790883648493
    return [*(bytes([fill]) * 32 for fill in (0, 0x55, 0xFF)), (5 * order - 1).to_bytes(32, "little")]


def test_x25519_matches_cryptography(device):
    scalars, points = seeded("x25519", 2, 131, 32, device=device)
    expected = [
        X25519PrivateKey.from_private_bytes(scalar).exchange(X25519PublicKey.from_public_bytes(point))
        for scalar, point in zip(byte_rows(scalars), byte_rows(points), strict=True)
    ]
    assert in_every_layout(ops.x25519, scalars, points) == expected


def test_x25519_at_the_edges_of_the_field(device):
    pairs = list(itertools.product(edge_scalars(), edge_points()))
    scalars, points = (rows(part, device) for part in zip(*pairs, strict=True))
    expected = [x_wing.x25519(*pair) for pair in pairs]
    assert in_every_layout(ops.x25519, scalars, points) == expected
    assert in_every_layout(ops.x25519, scalars, ops.x25519_prepare(points)) == expected


@pytest.mark.parametrize("group", [2, 3, 11])  # rows for each point
def test_a_prepared_point_gives_what_the_ladder_does_on_the_curve_and_on_its_twist(device, group):
    points = torch.cat([rows(edge_points(), device), seeded("points", 32, 32, device=device)])
    numbers = [int.from_bytes(point, "little") % 2**255 for point in byte_rows(points)]
    assert {pow(u**3 + 486662 * u**2 + u, P // 2, P) for u in numbers} == {0, 1, P - 1}
    scalars = seeded("scalars", group * len(points), 32, device=device)

    prepared = ops.x25519_prepare(misaligned(points))

    assert torch.equal(ops.x25519(scalars, prepared), ops.x25519(scalars, points))
    assert torch.equal(prepared[:, :32], points)
    assert torch.equal(prepared.cpu(), ops.x25519_prepare(points.cpu()))


def test_the_comb_matches_cryptography_with_every_bit_alone_and_every_bit_missing(device):
    numbers = [0, *(1 << bit for bit in range(256))]
    scalars = [(number ^ flip).to_bytes(32, "little") for number in numbers for flip in (0, 2**256 - 1)]
    scalars += edge_scalars() + byte_rows(seeded("comb", 131, 32))
    expected = [X25519PrivateKey.from_private_bytes(scalar).public_key().public_bytes_raw() for scalar in scalars]
    assert in_every_layout(ops.x25519_base, rows(scalars, device)) == expected


def test_x25519_iterated_as_in_rfc_7748(device):
    scalar = point = rows([x_wing.NINE], device)
    for _ in range(1000):
        scalar, point = ops.x25519(scalar, point), scalar
    assert as_bytes(scalar).hex() == "684cf59ba83309552800ef566f2f4d3c1c3887c49360e3875f2eb94d99532c51"


class Guarded:
    """Bytes at some offset in a buffer whose other bytes must not change."""

    def __init__(self, size, offset, device):
        self.buffer = torch.full((offset + size + 32,), 0xEE, dtype=torch.uint8, device=device)
        self.bytes = self.buffer[offset : offset + size]

    def intact(self):
        self.bytes.fill_(0xEE)
        return bool((self.buffer == 0xEE).all())


def check_both_ways(plain, sizes, offsets, device, first=0, ends=True):
    expected = age.seal_chunks(as_bytes(KEY), age.split(plain), first, ends)
    pieces = [Guarded(size, offset, device) for size, offset in zip(sizes, itertools.cycle(offsets))]
    tensors, sealed = [piece.bytes for piece in pieces], Guarded(len(expected), offsets[-1], device)
    for tensor, part in zip(tensors, to_tensor(plain).split(sizes), strict=True):
        tensor.copy_(part)

    ops.seal_chunks(KEY, first, ends, tensors, first * CHUNK, sealed.bytes)
    assert as_bytes(sealed.bytes) == expected

    assert all(piece.intact() for piece in pieces)
    assert ops.open_chunks(KEY, first, ends, tensors, first * CHUNK, sealed.bytes).all()
    assert as_bytes(torch.cat(tensors)) == plain
    assert all(piece.intact() for piece in [*pieces, sealed])


def test_every_short_length(device):
    for size in [*range(140), 511, 512, 513, 1023, 1024, 1025, 2047, 2048, 2049]:
        check_both_ways(as_bytes(seeded(size, size)), [size], [size % 16], device)


def test_every_pair_of_alignments(device):
    for offsets in itertools.product(range(16), repeat=2):
        check_both_ways(as_bytes(seeded("aligned", 4300)), [4300], offsets, device)


@given(
    size=st.builds(lambda chunks, more: chunks * CHUNK + more, st.integers(1, 3), st.integers(-17, 17)),
    cuts=st.lists(st.integers(0, 70) | st.integers(CHUNK - 40, CHUNK + 40) | st.integers(0, 3 * CHUNK), max_size=12),
    offsets=st.lists(st.integers(0, 16), min_size=1, max_size=5),
    first=st.sampled_from([0, 255, 2**24 - 1, 2**32 - 1, 2**40]),
    ends=st.booleans(),
)
def test_pieces_around_the_chunk_boundary(device, size, cuts, offsets, first, ends):
    edges = sorted([0, *(min(cut, size) for cut in cuts), size])
    sizes = [high - low for low, high in itertools.pairwise(edges)]
    check_both_ways(as_bytes(seeded(size, size)), sizes, offsets, device, first, ends or size % CHUNK != 0)


@pytest.mark.parametrize("fill", [0, 0xFF])
def test_ciphertexts_that_make_the_largest_and_smallest_sums(device, fill):
    # Encrypting is its own inverse, so this plaintext gives a ciphertext that is all `fill`.
    plain = age.seal_chunk(as_bytes(KEY), 0, True, bytes([fill]) * CHUNK)[:CHUNK]
    check_both_ways(plain, [CHUNK], [0], device)


@pytest.mark.parametrize("size", [CHUNK // 4, CHUNK // 4 + 1, CHUNK // 2 + 512, CHUNK // 2 + 529, CHUNK - 15])
def test_lengths_around_the_parts_that_warps_take_of_a_chunk(device, size):
    for offset in (0, 5):
        check_both_ways(as_bytes(seeded(size, size)), [size], [offset], device)


@pytest.mark.cuda
@pytest.mark.parametrize("chunks", [512, 513])  # the most that get a block each, and the fewest that get a warp
def test_many_chunks_in_uneven_pieces(chunks):
    plain = as_bytes(seeded("many", 4099)) * (chunks * CHUNK // 4099)
    sizes = [7, 30_000, 1, 5 * CHUNK + 8, 2048, 2047, 9 * CHUNK]
    sizes.append(len(plain) - sum(sizes))
    for offsets in ([0], [3, 0, 9]):
        check_both_ways(plain, sizes, offsets, "cuda")

    sealed = to_tensor(age.seal_chunks(as_bytes(KEY), age.split(plain))).cuda()
    opened = sealed.new_ones(len(plain))
    sealed[6 * (CHUNK + 16) - 17] ^= 1
    valid = ops.open_chunks(KEY, 0, True, opened.split(sizes), 0, sealed)
    assert valid.flatten().tolist() == [chunk != 5 for chunk in range(chunks)]
    assert as_bytes(opened) == plain[: 5 * CHUNK] + bytes(CHUNK) + plain[6 * CHUNK :]


def test_a_sum_at_the_modulus_is_fully_reduced(device):
    # One unit is solved for, so that the polynomial is as close to 2^130 - 5 as it can be, from either side.
    modulus, cipher = 2**130 - 5, ChaCha20Poly1305(as_bytes(KEY))
    found = 0
    for number, target in itertools.product(range(12), [0, 1, 4, modulus - 1]):
        r = int.from_bytes(one_time_key(number)[:16], "little") & 0x0FFFFFFC0FFFFFFC0FFFFFFC0FFFFFFF
        unit = (target - (2**128 + (16 << 64)) * r) * pow(r, -2, modulus) % modulus - 2**128
        if 0 <= unit < 2**128:
            found += 1
            plain = cipher.encrypt(number.to_bytes(11) + b"\1", unit.to_bytes(16, "little"), None)[:16]
            check_both_ways(plain, [16], [0], device, first=number)
    assert found > 4


def one_time_key(number):
    stream = algorithms.ChaCha20(as_bytes(KEY), bytes(4) + number.to_bytes(11) + b"\1")
    return Cipher(stream, None).encryptor().update(bytes(32))


def test_only_the_damaged_chunk_fails(device):
    sealed = row(age.seal_chunks(as_bytes(KEY), age.split(bytes(2 * CHUNK + 5))), device)
    for place in [0, 2048, CHUNK - 1, *range(CHUNK, CHUNK + 16), CHUNK + 16, len(sealed) - 17, len(sealed) - 1]:
        damaged = sealed.clone()
        damaged[place] ^= 1 << place % 8
        valid = ops.open_chunks(KEY, 0, True, [], 0, damaged)
        assert valid.flatten().tolist() == [chunk != place // (CHUNK + 16) for chunk in range(3)]


@pytest.mark.parametrize("offset", [0, 3])
@pytest.mark.parametrize("damaged", range(3))
def test_a_damaged_chunk_gives_zeros_in_every_piece_and_no_others(device, damaged, offset):
    plain = bytearray(as_bytes(seeded("plain", 2 * CHUNK + 5000)))
    sealed = row(age.seal_chunks(as_bytes(KEY), age.split(bytes(plain))), device)
    sealed[damaged * (CHUNK + 16) + 4000] ^= 1
    pieces = [Guarded(size, offset, device) for size in (7, 30_000, CHUNK, 1, CHUNK - 28_000)]

    ops.open_chunks(KEY, 0, True, [piece.bytes for piece in pieces], 16, sealed)

    plain[damaged * CHUNK : (damaged + 1) * CHUNK] = bytes(CHUNK)
    assert as_bytes(torch.cat([piece.bytes for piece in pieces])) == plain[16 : 2 * CHUNK + 2024]
    assert all(piece.intact() for piece in pieces)


def test_opening_drops_what_the_pieces_do_not_cover(device):
    plain = as_bytes(seeded("plain", 3 * CHUNK))
    sealed, piece = row(age.seal_chunks(as_bytes(KEY), age.split(plain)), device), Guarded(70_001, 3, device)
    assert ops.open_chunks(KEY, 0, True, [piece.bytes], 1001, sealed).all()
    assert as_bytes(piece.bytes) == plain[1001:71_002]
    assert piece.intact()


def test_chunk_ops_refuse_what_would_leave_their_memory(device):
    plain, sealed = (torch.zeros(size, dtype=torch.uint8, device=device) for size in (100, 116))
    for arguments in [
        (KEY[:31], 0, True, [plain], 0, sealed),
        (KEY, -1, True, [plain], 0, sealed),
        (KEY, 0, False, [plain], 0, sealed),
        (KEY, 0, True, [plain[:99]], 0, sealed),
        (KEY, 0, True, [plain], 1, sealed),
        (KEY, 0, True, [plain.repeat(2)[::2]], 0, sealed),
        (KEY, 0, True, [plain], 0, sealed[:15]),
        (KEY, 0, True, [plain], 0, sealed.int()),
    ]:
        with pytest.raises(RuntimeError, match="torchkem: "):
            ops.seal_chunks(*arguments)
