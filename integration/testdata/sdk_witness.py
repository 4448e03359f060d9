"""Grow capsule-emit's default ledger and have CAPSULE_WITNESS_URL stamp it.

Usage: sdk_witness.py LOG_KEY_HEX ENTRIES...

Each ENTRIES seals that many capsules and makes a checkpoint. Then one line of
JSON says, for every checkpoint in the ledger, what the SDK makes of its stamp.
"""

import json
import os
import sys

import capsule_emit as sdk
from capsule_emit import witness, witness_bindings
from cll.checkpoint import emit

URL = os.environ["CAPSULE_WITNESS_URL"]
BINDING, ENDPOINT = witness_bindings.binding_of(URL), witness_bindings.endpoint_of(URL)


def verified(state: witness.CheckpointWitnessState, key: str) -> bool:
    directory = {"witnesses": [{"name": "log", "binding": BINDING, "endpoint": ENDPOINT, "key_ids": [key]}]}
    return witness_bindings.verify_witnesses(
        state.checkpoint, state.effective_witnesses, directory=directory, checkpoint_cose_hex=state.checkpoint_cose_hex
    ).policy_met


def describe(state: witness.CheckpointWitnessState) -> dict[str, object]:
    line: dict[str, object] = {
        "size": state.checkpoint.mmr_size,
        "root": state.checkpoint.root,
        "cose": state.checkpoint_cose_hex,
        "verified": verified(state, sys.argv[1]),
        "under_other_key": verified(state, state.checkpoint.key_id),
    }
    if BINDING != "cll":
        return line
    if URL in state.effective_witnesses:
        line["under_fetched_key"] = emit.verify_receipt_offline(state.effective_witnesses[URL])[0]
        return line
    try:
        emit.register_checkpoint(bytes.fromhex(state.checkpoint_cose_hex), URL)
    except emit.WitnessContinuityRefused as refusal:
        line["refusal"] = f"{refusal.code} {refusal.last_accepted_mmr_size} {refusal.last_accepted_root}"
    except emit.CheckpointError as error:
        line["refusal"] = str(error)
    return line


for entries in sys.argv[2:]:
    for n in range(int(entries)):
        sdk.seal({"n": n}, operator="acme", developer="po-agent@1")
    sdk.push()
for state in witness.checkpoint_witness_states("capsule-ledger"):
    print(json.dumps(describe(state)))
