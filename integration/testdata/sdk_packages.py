"""Write each of the files in which capsule-emit packs capsules for somebody else."""

import json
import sys
from pathlib import Path

import capsule_emit as sdk
from capsule_emit import cli, disclosure

PAYMENT = {"total": "12.50"}

sealed = sdk.seal(PAYMENT, operator="acme", developer="po-agent@1")
sdk.push()
Path("envelope.json").write_text(json.dumps(disclosure.build_disclosure_envelope(sealed.capsule, agent_input=PAYMENT)))
sys.exit(
    cli.main(["bundle", "capsule-ledger", "--all", "--out", "bundle.json"])
    or cli.main(
        [
            "disclose",
            "capsule-ledger",
            sealed.capsule_id,
            "--audience",
            "bank",
            "--payloads",
            "selected",
            "--out",
            "set.json",
        ]
    )
)
