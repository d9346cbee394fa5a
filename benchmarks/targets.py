"""The rates to reach on an H100, and other libraries' rates on one, in millions a second.

Only `cryptography` is measured in the same run. The others were measured apart, on an H100 80GB HBM3.
"""

BATCH = 262_144
CALLS = ("keygen", "encaps", "decaps", "shared_encaps", "shared_decaps")

KEM_TARGETS = {
    "ml-kem-512": (68, 66, 50, 170, 100),
    "ml-kem-768": (46, 45, 35, 135, 75),
    "ml-kem-1024": (28, 27, 22, 95, 55),
    "x-wing": (18, 12, 8, 15, 22),
    "ntru-hps-2048-509": (2, 40, 36, 45, 45),
    "ntru-hps-2048-677": (1, 25, 22, 28, 27),
    "ntru-hps-4096-821": (0.6, 19, 14, 22, 17),
    "ntru-hrss-701": (0.8, 33, 20, 40, 24),
    "frodokem-640-shake": (0.4, 0.4, 0.4, 5, 4.5),
    "frodokem-976-shake": (0.18, 0.18, 0.18, 3, 2.7),
    "frodokem-976-aes": (0.1, 0.1, 0.1, 3, 2.7),
    "frodokem-1344-shake": (0.1, 0.1, 0.1, 1.8, 1.6),
    "tensorfro": (0.5, 0.5, 0.5, 4, 3.5),
    "lightsaber": (60, 50, 54, 110, 90),
    "saber": (38, 32, 35, 75, 65),
    "firesaber": (23, 20, 21, 50, 45),
    "ctru-prime-653": (0.45, 27, 20, 55, 38),
    "ctru-prime-761": (0.35, 25, 18, 55, 38),
    "ctru-prime-1277": (0.12, 13, 9, 26, 18),
    "newhope-512": (36, 25, 26, 36, 32),
    "newhope-1024": (18, 13, 13, 18, 16),
    "lac-128": (4, 3, 2.5, 4, 3),
    "lac-256": (2, 1.5, 1, 2, 1.2),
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
CONVOLUTION_PEERS = {(509, "shared"): "TensorCrypto 46", (677, "shared"): "TensorCrypto 25"}
CONVOLUTION_PEERS |= {(512, "shared"): "TensorCrypto 89", (1024, "shared"): "TensorCrypto 25"}

# Saber's, by engine and key mode.
MATRIX_VECTOR_TARGETS = {("tensor_core", "per row"): 250, ("dp2a", "per row"): 45, ("int32", "per row"): 7}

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

# Checkpoints.
SEAL_RATE = 800  # GB/s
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


def batch_of(name: str, device: str = "cuda") -> int:
    """FrodoKEM and its relatives cost about a hundred times as much as the others, so their batches are smaller."""
    if "fro" in name:
        return 16_384 if device == "cuda" else 32
    return BATCH if device == "cuda" else CPU_BATCH
