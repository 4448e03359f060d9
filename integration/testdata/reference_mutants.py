"""Mutate a capsule into many, and judge each with agent-action-capsule.

Usage: reference_mutants.py SEED CAPSULE_FILE CAPSULES LEDGERS

Writes mutants/N.json and mutants/N.jsonl, and prints one line for each
capsule in file order: the reference's result, laid out as the public vectors are.
"""

import contextlib
import copy
import json
import random
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from agent_action_capsule.canonical import compute_capsule_id
from agent_action_capsule.registries import load_registries
from agent_action_capsule.verify import verify, verify_store

Capsule = dict[str, Any]

PARENT = "ab" * 32
VERDICTS = [
    "executed",
    "blocked",
    "hitl_dispatched",
    "denied",
    "timeout",
    "errored",
    "engine_failure",
    "deferred",
    "needs_decision",
    "expired",
    "escalated",
    "resolved",
    "epoch_boundary",
]
RELATIONS = ["follows", "confirms", "supersedes", "supersedes", "epoch_opens", "duplicates"]
ODD_VALUES = [
    None,
    True,
    False,
    0,
    -1,
    2**53 - 1,
    2**53,
    -(2**53),
    1.0,
    1e300,
    "",
    "other",
    "x-other",
    "é\u2028😀\x7f<",
    [],
    {},
    [None],
    {"a": {}},
    {"\uff01": 1, "😀": [0.5]},
    PARENT,
    PARENT.upper(),
    PARENT + "\n",
    PARENT[1:],
]
MEANINGFUL_VALUES = {
    "action_type": ["fyi", "decide"],
    "approver": ["human", "policy", "counterparty"],
    "attestation_mode": ["self_attested", "anchored"],
    "canonicalization_id": ["jcs-n"],
    "citation_purpose": ["acted_on", "ran_under", "corroborates_source_time"],
    "cross_party_rung": ["unilateral_fallback", "acknowledged_receipt", "full_bilateral"],
    "effect_attestation": ["runtime_claimed", "host_served_observed"],
    "effect_mode": ["not_applicable", "dispatched_unconfirmed", "confirmed"],
    "format_version": ["2", "3"],
    "human_disposed": [True],
    "imported_at": ["2025-01-01T00:00:00Z"],
    "ledger_mode": ["standalone", "chained", "anchored"],
    "mode": ["contemporaneous", "backfilled"],
    "relation": RELATIONS,
    "status": ["planned", "dispatched", "confirmed", "failed", "reverted"],
    "time_rung": ["self_attested", "witnessed"],
    "type": ["agent-action-capsule", "write_order", "inference_completion"],
    "verdict_class": VERDICTS,
}
CITED = {"type": "agent-action-capsule", "digest_alg": "SHA-256", "digest": "cd" * 32}
OPTIONAL_MEMBERS = {
    "chain": {"parent_capsule_id": PARENT, "relation": "follows"},
    "cross_party": {"initiator_ref": PARENT, "counterparty_ref": PARENT, "correlator": "c", "substantive": True},
    "domain": "action",
    "epoch_id": "e1",
    "provenance": "gate",
    "provenance_mode": {
        "mode": "backfilled",
        "source_ref": CITED,
        "import_batch": "b",
        "time_rung": "self_attested",
        "source_asserted_at": "2025-01-01T00:00:00Z",
        "imported_at": "2026-01-01T00:00:00Z",
    },
    "references": [
        {
            **CITED,
            "citation_purpose": "corroborates_source_time",
            "retention": {"declarant": "d", "retained_until": "2030-01-01T00:00:00Z"},
            "log_coordinates": {"log_id": "l", "leaf_index": 0, "inclusion_proof": []},
        }
    ],
    "self_reported_reasoning": {"digest": PARENT},
    "signature": "00",
}


def slots(value: Any) -> Iterator[tuple[Any, Any]]:
    """Yield every (container, key) inside a value."""
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        yield value, key
        yield from slots(value[key])


def mutant(rng: random.Random, original: Capsule, edits: int) -> Capsule:
    extras = {name: value for name, value in OPTIONAL_MEMBERS.items() if rng.random() < 0.4}
    capsule = json.loads(json.dumps(extras | original))
    if rng.random() < 0.3:
        capsule["assurance"]["cross_party_rung"] = "acknowledged_receipt"
    for _ in range(edits):
        everywhere = list(slots(capsule))
        meaningful = [slot for slot in everywhere if slot[1] in MEANINGFUL_VALUES]
        roll = rng.random()
        container, key = rng.choice(meaningful if roll < 0.35 else everywhere)
        if roll < 0.35:
            container[key] = rng.choice(MEANINGFUL_VALUES[key])
        elif roll < 0.55:
            del container[key]
        else:
            container[key] = copy.deepcopy(rng.choice(ODD_VALUES))
    if rng.random() < 0.93:
        with contextlib.suppress(TypeError, ValueError):  # it has no id, and the verifiers must agree on that too
            capsule["capsule_id"] = compute_capsule_id(capsule)
    return capsule


def ledger(rng: random.Random, original: Capsule) -> list[Capsule]:
    capsules: list[Capsule] = []
    for i in range(rng.randint(2, 7)):
        capsule = copy.deepcopy(original) | {"timestamp": f"2026-12-01T09:30:0{i}Z"}
        if rng.random() < 0.5:
            del capsule["effect"]
            capsule["assurance"]["effect_mode"] = "not_applicable"
            capsule["disposition"]["verdict_class"] = rng.choice(VERDICTS)
        if rng.random() < 0.2:
            capsule["action_id"] = "another"
        if capsules:
            capsule["chain"] = {
                "parent_capsule_id": rng.choice(capsules).get("capsule_id"),
                "relation": rng.choice(RELATIONS),
            }
        capsule["capsule_id"] = f"{i:064x}"  # distinct even if it is never resealed
        capsules.append(mutant(rng, capsule, rng.choice([0, 0, 1, 2])))
    if rng.random() < 0.3:
        rng.shuffle(capsules)
    return capsules[1:] if rng.random() < 0.2 else capsules


def main() -> None:
    seed, path, singles, ledgers = sys.argv[1:]
    rng, original, registries = random.Random(seed), json.loads(Path(path).read_text()), load_registries()
    Path("mutants").mkdir()
    for n in range(int(singles) + int(ledgers)):
        if n < int(singles):
            name, capsules = f"{n:05}.json", [mutant(rng, original, rng.randint(1, 4))]
            results = [verify(capsules[0], registries=registries)]
        else:
            name, capsules = f"{n:05}.jsonl", ledger(rng, original)
            results = verify_store(capsules, registries=registries)
        lines = [json.dumps(capsule, ensure_ascii=n % 2 == 0) + "\n" for capsule in capsules]
        Path("mutants", name).write_text("".join(lines), encoding="utf-8")
        for capsule, result in zip(capsules, results, strict=True):
            print(
                json.dumps(
                    {
                        "file": name,
                        "format4": (capsule.get("format_version"), capsule.get("canonicalization_id")) != ("2", "jcs-n")
                        and (capsule.get("format_version") == "4" or "canonicalization_id" in capsule),
                        "ok": result.ok,
                        "capsule_id_recomputed": result.capsule_id,
                        "derived": result.assurance,
                        "findings": [
                            {"check": f.check, "severity": f.severity, "code": f.code} for f in result.findings
                        ],
                    }
                )
            )


main()
