"""Writes record.json, signed by agentrust-trace, and its key as trace.pub.jwk."""

import json
import time
from pathlib import Path

from agentrust_trace.sign import generate_key, key_to_jwk, sign_record, verify_record


def main() -> None:
    digest = "sha256:" + "ab" * 32
    key = generate_key()
    record = sign_record(
        {
            "eat_profile": "tag:agentrust-io.com,2026:trace-v0.2",
            "iat": int(time.time()),
            "subject": "spiffe://acme.example/po-agent",
            "model": {"provider": "example", "model_id": "caf\u00e9 \U0001f4b8 \u2028<&>"},
            "runtime": {"platform": "software-only", "measurement": digest},
            "policy": {"bundle_hash": digest, "enforcement_mode": "enforce"},
            "data_class": "internal",
            "build_provenance": {"slsa_level": 1, "digest": digest},
            "appraisal": {"status": "none", "verifier": "https://acme.example/verifier"},
        },
        key,
    )
    verify_record(record, key_to_jwk(key))
    Path("record.json").write_text(json.dumps(record, indent=2))
    Path("trace.pub.jwk").write_text(json.dumps(key_to_jwk(key)))


if __name__ == "__main__":
    main()
