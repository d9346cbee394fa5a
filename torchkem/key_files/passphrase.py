"""Private keys under a passphrase: PBES2 (RFC 8018), with PBKDF2 or scrypt, and AES-CBC."""

from collections.abc import Callable
from typing import Any

from cryptography.hazmat.primitives import hashes, padding
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.kdf.pbkdf2 import PBKDF2HMAC
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt
from pyasn1.type import univ
from pyasn1_modules import rfc5958, rfc7914, rfc8018

from torchkem.errors import InvalidKeyError
from torchkem.key_files import der
from torchkem.key_input import wrong_passphrase

# The file sets the cost. At these limits it is some seconds.
MAX_ITERATIONS = 10_000_000
MAX_SCRYPT_BYTES = 1 << 30  # 128 N r
MAX_SCRYPT_WORK = 1 << 24  # N r p
MAX_SCRYPT_WIDTH = 1 << 12  # r p, whose cost does not depend on N

_BLOCK_BYTES = 16
_KEY_BYTES = {str(rfc8018.aes128_CBC_PAD): 16, str(rfc8018.aes192_CBC_PAD): 24, str(rfc8018.aes256_CBC_PAD): 32}
_KDF_SCHEMAS = {str(rfc8018.id_PBKDF2): rfc8018.PBKDF2_params, str(rfc7914.id_scrypt): rfc7914.Scrypt_params}
_HASHES = {
    str(rfc8018.id_hmacWithSHA1): hashes.SHA1(),
    str(rfc8018.id_hmacWithSHA224): hashes.SHA224(),
    str(rfc8018.id_hmacWithSHA256): hashes.SHA256(),
    str(rfc8018.id_hmacWithSHA384): hashes.SHA384(),
    str(rfc8018.id_hmacWithSHA512): hashes.SHA512(),
    str(rfc8018.id_hmacWithSHA512_224): hashes.SHA512_224(),
    str(rfc8018.id_hmacWithSHA512_256): hashes.SHA512_256(),
}
_CONVERT = "`openssl pkcs8 -topk8 -v2 aes-256-cbc -iter 600000` protects it anew."


def decrypt(encrypted: Any, ask: Callable[[], bytes]) -> Any:
    """The PrivateKeyInfo in an EncryptedPrivateKeyInfo."""
    algorithm, data = encrypted["encryptionAlgorithm"], bytes(encrypted["encryptedData"])
    if der.oid(algorithm) != str(rfc8018.id_PBES2):
        raise _unsupported(algorithm)
    parameters = der.decode(algorithm["parameters"], rfc8018.PBES2_params)
    cipher = parameters["encryptionScheme"]
    if der.oid(cipher) not in _KEY_BYTES:
        raise _unsupported(cipher)
    iv = bytes(der.decode(cipher["parameters"], univ.OctetString))
    if len(iv) != _BLOCK_BYTES or not data or len(data) % _BLOCK_BYTES:
        raise der.damaged("its encrypted part is not whole AES blocks")
    kdf = _kdf(parameters["keyDerivationFunc"], _KEY_BYTES[der.oid(cipher)])

    decryptor = Cipher(algorithms.AES(kdf.derive(password := ask())), modes.CBC(iv)).decryptor()
    # There is no MAC, so a wrong passphrase shows only as bad padding or bad DER.
    private = der.match(_unpadded(decryptor.update(data) + decryptor.finalize()), rfc5958.PrivateKeyInfo)
    if private is None:
        raise wrong_passphrase(password)
    return private


def _unpadded(data: bytes) -> bytes:
    unpadder = padding.PKCS7(8 * _BLOCK_BYTES).unpadder()
    try:
        return unpadder.update(data) + unpadder.finalize()
    except ValueError:
        return b""


def _kdf(algorithm: Any, key_bytes: int) -> PBKDF2HMAC | Scrypt:
    schema = _KDF_SCHEMAS.get(der.oid(algorithm))
    if schema is None:
        raise _unsupported(algorithm)
    parameters = der.decode(algorithm["parameters"], schema)
    if parameters["keyLength"].isValue and parameters["keyLength"] != key_bytes:
        raise der.damaged("its key length is not that of its cipher")
    return _scrypt(parameters, key_bytes) if schema is rfc7914.Scrypt_params else _pbkdf2(parameters, key_bytes)


def _pbkdf2(parameters: Any, key_bytes: int) -> PBKDF2HMAC:
    salt, iterations, prf = parameters["salt"], int(parameters["iterationCount"]), parameters["prf"]
    if iterations > MAX_ITERATIONS:
        raise _too_costly(f"{MAX_ITERATIONS:,} iterations of PBKDF2")
    if salt.getName() != "specified":
        raise _unsupported(salt.getComponent())
    if der.oid(prf) not in _HASHES:
        raise _unsupported(prf)
    return PBKDF2HMAC(_HASHES[der.oid(prf)], key_bytes, bytes(salt["specified"]), iterations)


def _scrypt(parameters: Any, key_bytes: int) -> Scrypt:
    n, r, p = (int(parameters[name]) for name in ("costParameter", "blockSize", "parallelizationParameter"))
    if 128 * n * r > MAX_SCRYPT_BYTES:
        raise _too_costly(f"{MAX_SCRYPT_BYTES >> 30} GiB of memory for scrypt")
    if n * r * p > MAX_SCRYPT_WORK or r * p > MAX_SCRYPT_WIDTH:
        raise _too_costly(f"{MAX_SCRYPT_WORK:,} for scrypt's N r p, or of {MAX_SCRYPT_WIDTH:,} for its r p")
    if n < 2 or n.bit_count() != 1 or n >> 16 * r:
        raise der.damaged("scrypt's N is not a power of two below 2^(16 r)")
    return Scrypt(bytes(parameters["salt"]), key_bytes, n, r, p)


def _too_costly(limit: str) -> InvalidKeyError:
    return InvalidKeyError(f"the cost of the key's passphrase is over the limit of {limit}. {_CONVERT}")


def _unsupported(algorithm: Any) -> InvalidKeyError:
    return InvalidKeyError(
        f"the key is encrypted with algorithm {der.oid(algorithm)}, "
        f"where torchkem reads PBKDF2 or scrypt with AES-CBC. {_CONVERT}"
    )
