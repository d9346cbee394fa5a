"""Checkpoints under a key in AWS KMS, with an offline key for recovery. Needs boto3.

python examples/kms.py                      # against boto3's stubber, with no account and no network
python examples/kms.py --key-id alias/mine  # a key of spec ML_KEM_768 or ML_KEM_1024
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import boto3
import torch
from botocore.exceptions import ClientError
from botocore.stub import ANY, Stubber
from cryptography.hazmat.primitives.asymmetric.mlkem import MLKEM768PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

import torchkem


def export_public_key(kms: Any, key_id: str, path: Path) -> None:
    path.write_bytes(kms.get_public_key(KeyId=key_id)["PublicKey"])


def kms_identity(kms: Any, key_id: str, recipient: torchkem.Recipient) -> torchkem.Identity:
    def decapsulate(ciphertext: bytes) -> bytes:
        reply = kms.decapsulate(KeyId=key_id, SharedSecretCiphertextBlob=ciphertext, EncapsulationAlgorithm="ML_KEM")
        return reply["SharedSecret"]

    # Our files have one recipient of this scheme. Without the cap, a stranger's file could cost 1,024 calls.
    return torchkem.Identity.external(recipient, decapsulate, max_calls=1)


def stubbed_kms(key_id: str) -> Any:
    """A client that allows exactly the calls of `main`: an export, a decapsulation, and two in an outage."""
    kms = boto3.client("kms", region_name="us-east-1", aws_access_key_id="stub", aws_secret_access_key="stub")
    key, stubber, reply = MLKEM768PrivateKey.generate(), Stubber(kms), {"SharedSecret": bytes(32)}

    def answer(params: dict[str, Any], **_: Any) -> None:
        reply["SharedSecret"] = key.decapsulate(params["SharedSecretCiphertextBlob"])

    kms.meta.events.register("before-parameter-build.kms.Decapsulate", answer)
    public_key = key.public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
    stubber.add_response("get_public_key", {"PublicKey": public_key}, {"KeyId": key_id})
    request = {"KeyId": key_id, "SharedSecretCiphertextBlob": ANY, "EncapsulationAlgorithm": "ML_KEM"}
    stubber.add_response("decapsulate", reply, request)
    for _ in range(2):
        stubber.add_client_error("decapsulate", "KeyUnavailableException", "Try again later.", 500)
    stubber.activate()
    return kms


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--key-id", help="default: a stub")
    given = parser.parse_args().key_id
    key_id = given or "alias/checkpoints"
    kms, recovery = boto3.client("kms") if given else stubbed_kms(key_id), torchkem.Identity.generate()

    with tempfile.TemporaryDirectory() as folder:
        public, checkpoint = Path(folder, "kms.der"), Path(folder, "model.age")
        export_public_key(kms, key_id, public)

        # A training job needs only the two public keys.
        recipient = torchkem.Recipient.load(public)
        torchkem.save({"weight": torch.arange(4)}, checkpoint, [recipient, recovery.recipient])

        identity = kms_identity(kms, key_id, recipient)
        print("with the KMS:", torchkem.load(checkpoint, identity))
        if not given:
            print("in an outage, with the recovery key:", torchkem.load(checkpoint, [identity, recovery]))
            try:
                torchkem.load(checkpoint, identity)
            except ClientError as error:
                print("in an outage, without it:", error.response["Error"]["Code"])


if __name__ == "__main__":
    main()
