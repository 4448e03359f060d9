"""Verify with scitt-cose the receipt in each .cose file of a folder, and print their number.

Usage: check_receipts.py LOG_KEY_HEX FOLDER
"""

import hashlib
import sys
from pathlib import Path

import cbor2
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from scitt_cose import extract_receipts, verify_receipt

key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(sys.argv[1])).public_bytes(
    Encoding.PEM, PublicFormat.SubjectPublicKeyInfo
)
paths = list(Path(sys.argv[2]).glob("*.cose"))
for path in paths:
    protected, _, payload, signature = cbor2.loads(path.read_bytes()).value
    leaf = hashlib.sha256(cbor2.dumps(cbor2.CBORTag(18, [protected, {}, payload, signature]))).hexdigest()
    (receipt,) = extract_receipts(path.read_bytes())
    result = verify_receipt(receipt, leaf_entry_hex=leaf, log_public_key_pem=key)
    assert result.ok, (path, result.errors)
    assert not verify_receipt(receipt, leaf_entry_hex=leaf[::-1], log_public_key_pem=key).ok, path
print(len(paths))
