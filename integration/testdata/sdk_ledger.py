"""Write two ledgers with capsule-emit, and print how many capsules each holds."""

import json

import capsule_emit as sdk

ACME = {"operator": "acme", "developer": "po-agent@1", "ledger": "books"}


def payment(status: str) -> dict[str, str]:
    return {"type": "send_payment", "status": status}


order = sdk.seal(
    {"vendor": "Müller & Söhne", "total": "12.50"},
    action="pay",
    agent_output={"paid": True},
    effect=payment("confirmed"),
    **ACME,
)
sdk.seal({"total": "1"}, action="pay", verdict="errored", **ACME)
sdk.seal({"total": "2"}, action="pay", verdict="errored", effect=payment("dispatched"), **ACME)
for verdict, answer in [("blocked", "approve"), ("blocked", "deny"), ("deferred", "approve")]:
    stopped = sdk.seal(
        {"total": "9000"},
        action="pay",
        verdict=verdict,
        decision="reject" if verdict == "blocked" else "deferred",
        **ACME,
    )
    sdk.seal_approval(stopped.capsule_id, "treasury", answer, "0" * 64, **ACME)
sdk.seal({"total": "3"}, action="pay", verdict="deferred", **ACME)
sdk.seal(
    {"shipped": True},
    action="ship",
    confirms=order.capsule_id,
    operator="globex",
    developer="po-agent@2",
    ledger="books",
)
sdk.seal(sdk.who({"role": "buyer"}), sdk.did({"step": "order"}), **ACME)
sdk.seal(sdk.received(b"a signed mandate", type="mandate", **ACME))
sdk.log("a line of text", **ACME)

first = sdk.seal({"question": 1})
sdk.seal({"question": 2}, confirms=first.capsule_id)

print(json.dumps({name: len(sdk.read_ledger(name)) for name in ["books", "capsule-ledger"]}))
