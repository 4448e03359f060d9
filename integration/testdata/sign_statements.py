"""Sign statements with scitt-cose and pyscitt, using the keys in this folder."""

import hashlib
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding
from pyscitt import crypto
from scitt_cose import build_signed_statement
from scitt_cose.cose_sign1 import sign_sign1

SBOM, PAYLOAD, BUILDER = "application/spdx+json", b'{"name":"agent"}', "https://build.example/agent"


def key(name: str) -> str:
    return Path(name + ".key").read_text()


def chain(name: str) -> list[x509.Certificate]:
    return x509.load_pem_x509_certificates(Path(name + ".pem").read_bytes())


def der(name: str) -> list[bytes]:
    return [c.public_bytes(Encoding.DER) for c in chain(name)]


def pyscitt(name: str, issuer: str = BUILDER, content_type: str = SBOM) -> bytes:
    x5c = [c.public_bytes(Encoding.PEM).decode() for c in chain(name)]
    return crypto.sign_statement(
        crypto.Signer(key(name), issuer=issuer, x5c=x5c), PAYLOAD, content_type, feed="agent", cwt=True
    )


def pinned(name: str, alg: str, issuer: str = "builder") -> bytes:
    return build_signed_statement(
        PAYLOAD,
        alg=alg,
        private_key_pem=key(name),
        issuer=issuer,
        subject="agent",
        content_type=SBOM,
        kid=name.encode(),
    )


def headers(protected: dict[int, object], unprotected: dict[int, object], payload: bytes = PAYLOAD) -> bytes:
    return sign_sign1(
        payload,
        alg="ES256",
        private_key_pem=key("leaf"),
        protected={15: {1: BUILDER, 2: "agent"}, **protected},
        unprotected=unprotected,
    )


def x5t(name: str) -> list[object]:
    return [-16, hashlib.sha256(der(name)[0]).digest()]


did = Path("did.txt").read_text()
statements = {
    "eddsa": pinned("ed", "EdDSA"),
    "es256": pinned("p256", "ES256"),
    "es384": pinned("p384", "ES384"),
    "x5chain": pyscitt("leaf"),
    "did": pyscitt("leaf", did + "::subject:CN:build%20agent"),
    "svid": pyscitt("svid", "spiffe://example.org/agent"),
    "x5t": headers({3: SBOM, 34: x5t("leaf")}, {33: der("leaf")}),
    "envelope": headers(
        {33: der("leaf"), 258: -16, 259: SBOM, 260: "http://127.0.0.1:9/sbom"}, {}, hashlib.sha256(PAYLOAD).digest()
    ),
    "other-root": pyscitt("stranger"),
    "expired": pyscitt("expired"),
    "other-name": pyscitt("leaf", "https://build.example/other"),
    "other-did": pyscitt("leaf", did + "::subject:CN:other"),
    "other-spiffe-id": pyscitt("svid", "spiffe://example.org/other"),
    "svid-as-x509": pyscitt("svid", "build agent"),
    "x509-as-svid": pyscitt("false-svid", "spiffe://example.org/agent"),
    "pinned-as-svid": pinned("ed", "EdDSA", "spiffe://example.org/agent"),
    "other-x5t": headers({3: SBOM, 34: x5t("svid")}, {33: der("leaf")}),
    "x5t-alone": headers({3: SBOM, 34: x5t("leaf"), 35: "http://127.0.0.1:9/chain"}, {}),
    "unsigned-chain": headers({3: SBOM, 4: b"leaf"}, {33: der("leaf")}),
    "borrowed-chain": headers({3: SBOM, 33: der("sibling")}, {}),
    "unlisted-type": pyscitt("leaf", content_type="text/plain"),
    "short-envelope": headers({33: der("leaf"), 258: -16}, {}, b"short"),
}
Path("signed").mkdir()
for name, statement in statements.items():
    Path("signed", name + ".cose").write_bytes(statement)
