"""The rates to reach on an H100, and other libraries' rates on one, in millions a second.

Only `cryptography` is measured in the same run. The others were measured apart, on an H100 80GB HBM3.
"""

BATCH = 262_144
CALLS = ("keygen", "encaps", "decaps", "shared_encaps", "shared_decaps")

KEM_TARGETS = {
    "ml-kem-512": (90, 100, 77, 230, 138),
    "ml-kem-768": (58, 62, 50, 200, 112),
    "ml-kem-1024": (34, 38, 32, 135, 82),
    "x-wing": (30, 15.5, 13.5, 26, 24),
    "ntru-hps-2048-509": (14, 86, 60, 90, 68),
    "ntru-hps-2048-677": (7.4, 52, 40, 55, 44),
    "ntru-hps-4096-821": (5.8, 46, 33, 48, 36),
    "ntru-hrss-701": (7.5, 71, 38, 76, 42),
    "lightsaber": (90, 72, 62, 120, 88),
    "saber": (51, 44, 38, 85, 62),
    "firesaber": (30, 28, 25, 59, 46),
    "frodokem-640-shake": (0.48, 0.46, 0.45, 6.2, 5),
    "frodokem-976-shake": (0.21, 0.2, 0.19, 3.9, 3.2),
    "frodokem-976-aes": (0.16, 0.16, 0.15, 3.8, 3.2),
    "frodokem-1344-shake": (0.12, 0.11, 0.11, 2.8, 2.3),
    "tensorfro": (0.58, 0.54, 0.52, 4.9, 4),
    "newhope-512": (68, 48, 49, 61, 55),
    "newhope-1024": (30, 23, 24, 30, 28),
    "lac-128": (16, 11, 9.1, 12, 10),
    "lac-256": (9.8, 6.4, 4.8, 7.1, 5.3),
    "ctru-prime-653": (2.1, 76, 41, 110, 54),
    "ctru-prime-761": (1.4, 70, 38, 99, 49),
    "ctru-prime-1277": (0.55, 36, 18, 46, 22),
}

# TensorCrypto's figures are for bare encryption, with no hashing or sampling.
KEM_PEERS = {
    "ml-kem-512": ("ICICLE", {"keygen": 17.4, "encaps": 16.9, "decaps": 14.6}),
    "ml-kem-768": ("ICICLE", {"keygen": 14.7, "encaps": 12.0, "decaps": 11.6}),
    "ml-kem-1024": ("ICICLE", {"keygen": 8.2, "encaps": 8.6, "decaps": 7.4}),
    "ntru-hps-2048-509": ("TensorCrypto", {"shared_encaps": 23.6, "shared_decaps": 4.9}),
    "ntru-hps-2048-677": ("TensorCrypto", {"shared_encaps": 14.5, "shared_decaps": 2.8}),
    "saber": ("DPCrypto", {"encaps": 2.75, "decaps": 2.27}),
}

CUPQC_ML_KEM_768 = {"keygen": 13.4, "encaps": 9.1, "decaps": 8.3}  # published by Ingonyama
KECCAK_BOUND = {"keygen": 88, "encaps": 86, "decaps": 72}  # ML-KEM-768's, at 3.8 G permutations a second

# Eager calls, by scheme and rows.
SMALL_BATCH_MICROSECONDS = {
    ("ml-kem-768", 1): (100, 100, 100, 60, 90),
    ("ml-kem-768", 1024): (120, 120, 120, 65, 100),
    ("ml-kem-768", 4096): (190, 200, 210, 80, 135),
    ("ntru-hps-2048-509", 512): (None, 100, None, None, None),
    ("saber", 512): (None, 150, None, None, None),
}
HPKE_OPEN_MICROSECONDS = {"ml-kem-768": 170, "x-wing": 450}  # for 256 rows
RANDOM_SIZE_COST = 1.5  # times that of one size
HPKE_ONE_ROW_COST = 2.5  # times `cryptography`'s time, on the CPU
PCIE_SHARE = 0.85  # of the rate of the copies alone

# ML-KEM-768 as a CUDA graph: at 1,024 rows, and for one.
GRAPH_RATE, GRAPH_MICROSECONDS = 10, 50

# By n, engine and key mode.
CONVOLUTION_TARGETS = {
    (509, "tensor_core", "shared"): 700,
    (509, "tensor_core", "per row"): 700,
    (509, "cublas", "shared"): 250,
    (509, "int32", "shared"): 15,
    (509, "int32", "per row"): 15,
    (509, "dp2a", "per row"): 100,
    (512, "tensor_core", "shared"): 500,
    (1024, "tensor_core", "shared"): 150,
}
CONVOLVE_TARGETS = {(509, "tensor_core", "shared"): 550, (509, "tensor_core", "per row"): 420}  # the public call
CONVOLUTION_PEERS = {(509, "shared"): "TensorCrypto 46", (677, "shared"): "TensorCrypto 25"}
CONVOLUTION_PEERS |= {(512, "shared"): "TensorCrypto 89", (1024, "shared"): "TensorCrypto 25"}

# Saber's, by engine and key mode.
MATRIX_VECTOR_TARGETS = {("tensor_core", "per row"): 250, ("dp2a", "per row"): 45, ("int32", "per row"): 7}

AUTO_SLACK = 1.1  # times the best engine's time
SCRATCH_GIB = 4

# Microseconds for keygen, encaps and decaps in the designers' AVX2 code, on a Zen 5 core where `cryptography` took
# YARDSTICK to encapsulate and then decapsulate ML-KEM-768. Its time in the same run scales them to this machine.
CPU_BATCH = 4096
YARDSTICK = 19 + 31
DESIGNERS = {
    "ml-kem-768": (9.5, 10.1, 13.1),
    "ntru-hps-2048-509": (30, 4.2, 8.2),
    "saber": (17, 22, 20),
    "frodokem-976-aes": (455, 569, 540),
    "frodokem-976-shake": (1180, 1305, 1214),
    "newhope-1024": (28, 47, 46),
}
TWO_THREAD_GAIN = 1.8

# HPKE's open: on the GPU, and on one core as a multiple of `cryptography`'s rate.
HPKE_OPEN_TARGETS = {"ml-kem-768": 30, "x-wing": 10}
HPKE_CPU_GAIN = 2
HPKE_AES_OPEN_TARGET = 25  # with ML-KEM-768 and AES-256-GCM
REPLY_STEP_MICROSECONDS = 60  # for 256 rows

# Checkpoints.
SEAL_RATES = {1: 850, 32: 800, 256: 750}  # GB/s, by the number of tensors
HASH_RATE, SIGNED_SEAL_RATE = 1000, 450  # GB/s
VERIFIED_LOAD_COST = 1.1  # times an unverified load's time
CPU_HASH_COST = 1.5  # times that of the blake3 package
SMALL_SEAL_MS = 0.5
AGE_GAIN = 2  # over safetensors and the age command
SMALL_TENSOR_COST = 3  # times unencrypted safetensors' time
DISTRIBUTED_SHARE = 0.5  # of the rate of torch's unencrypted FileSystemWriter and FileSystemReader
CPU_LOAD_SHARE = 0.45  # of the cipher's own rate
CPU_EXTRA_MIB = 64

# A model's weights on a GPU. `load` must match the fastest plain loader.
BY_NAME_SHARE = 0.7  # of that loader's rate
SAVE_SHARE = 0.9  # of the rate of plain writes to one file
PAUSE_MS, DCP_PAUSE_MS = {"host": 160, "device": 20}, 60  # the second is added to the first
EXTRA_MIB = 1024

DSA_BATCH = 131_072
DSA_CPU_GAIN = 2  # over `cryptography`
# Beside a target is cuPQC's rate on an RTX A4000, scaled to an H100 by its ML-KEM keygen on both cards.
DSA_RATES = {
    ("ml-dsa-65", "keygen"): (12, 7.3),
    ("ml-dsa-65", "sign"): (3.5, 1.1),
    ("ml-dsa-65", "verify"): (12, 4.5),
    ("ml-dsa-65", "prepared sign"): (5, None),
    ("ml-dsa-65", "prepared verify"): (40, None),
}


def batch_of(name: str, device: str = "cuda") -> int:
    """FrodoKEM and its relatives cost about a hundred times as much as the others, so their batches are smaller."""
    if "fro" in name:
        return 16_384 if device == "cuda" else 32
    return BATCH if device == "cuda" else CPU_BATCH
