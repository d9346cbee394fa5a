"""The native ops. All are private, and all but `entropy` are deterministic.

Operands are [rows, width] tensors with any strides. An operand may have fewer rows than the others, if its count
divides theirs; each of its rows then serves a group of consecutive rows. The jobs in `csrc/core/` define the results.
"""

from torchkem.ops.bytes import (
    concat,
    discard,
    hmac_sha256,
    select_if_equal,
    sha3_256,
    sha3_512,
    sha256,
    shake128,
    shake256,
    sponge,
    wipe,
)
from torchkem.ops.ciphers import aes256_ctr, open_chunks, open_records, seal_chunks, seal_records, x25519, x25519_base
from torchkem.ops.constants import constant
from torchkem.ops.convolve import convolve, join_limbs, limb_windows, multiply_windows, residues
from torchkem.ops.ctru_prime import (
    decode_e8,
    encode_e8,
    invert_prime,
    mixed_radix_bytes,
    pack_mixed_radix,
    unpack_mixed_radix,
)
from torchkem.ops.devices import as_device, engines, require_device
from torchkem.ops.fields import pack_bits, sample_fields, unpack_bits
from torchkem.ops.lac import (
    bch_decode,
    bch_encode,
    place_signs,
    replace_large_bytes,
    sample_positions,
)
from torchkem.ops.library import CPU_LEVEL, HAS_CUDA, padded
from torchkem.ops.matrices import (
    MATRIX_ENGINES,
    expand_matrix,
    matrix_product,
    matrix_residues,
    pack_matrix,
    pitch,
    sample_matrix,
    unpack_matrix,
)
from torchkem.ops.ntru import (
    invert,
    lift,
    pack_trits,
    reduce_phi,
    sample_fixed_weight,
    sample_ternary,
    select_if_well_formed,
    unpack_trits,
)
from torchkem.ops.ntt import (
    fields_below,
    ntt_decrypt_product,
    ntt_encrypt_product,
    ntt_key_product,
    sample_cbd,
    sample_uniform,
)
from torchkem.ops.randomness import coins_from_seed, entropy, expand_seed
from torchkem.ops.secrecy import declassify
from torchkem.ops.wiping import Wiping

__all__ = [
    "CPU_LEVEL",
    "HAS_CUDA",
    "MATRIX_ENGINES",
    "Wiping",
    "aes256_ctr",
    "as_device",
    "bch_decode",
    "bch_encode",
    "coins_from_seed",
    "concat",
    "constant",
    "convolve",
    "declassify",
    "decode_e8",
    "discard",
    "encode_e8",
    "engines",
    "entropy",
    "expand_matrix",
    "expand_seed",
    "fields_below",
    "hmac_sha256",
    "invert",
    "invert_prime",
    "join_limbs",
    "lift",
    "limb_windows",
    "matrix_product",
    "matrix_residues",
    "mixed_radix_bytes",
    "multiply_windows",
    "ntt_decrypt_product",
    "ntt_encrypt_product",
    "ntt_key_product",
    "open_chunks",
    "open_records",
    "pack_bits",
    "pack_matrix",
    "pack_mixed_radix",
    "pack_trits",
    "padded",
    "pitch",
    "place_signs",
    "reduce_phi",
    "replace_large_bytes",
    "require_device",
    "residues",
    "sample_cbd",
    "sample_fields",
    "sample_fixed_weight",
    "sample_matrix",
    "sample_positions",
    "sample_ternary",
    "sample_uniform",
    "seal_chunks",
    "seal_records",
    "select_if_equal",
    "select_if_well_formed",
    "sha3_256",
    "sha3_512",
    "sha256",
    "shake128",
    "shake256",
    "sponge",
    "unpack_bits",
    "unpack_matrix",
    "unpack_mixed_radix",
    "unpack_trits",
    "wipe",
    "x25519",
    "x25519_base",
]
