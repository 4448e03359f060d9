"""Keep a chain with the package, seal a clean and a tainted decision, and print what was sealed.

It fails if the package starts a process or opens a socket.
"""

import json
import os
import sys

OUTSIDE = ("subprocess.", "socket.", "os.exec", "os.fork", "os.posix_spawn", "os.spawn", "os.system", "os.startfile")
events = []


def record(event, _):
    if event.startswith(OUTSIDE):
        events.append(event)


def decide_twice():
    from capsulelog import Memory  # under the hook

    memory = Memory("memory.jsonl", domain="acme/Zürich 🏦")
    every_escape = "".join(map(chr, range(0xA1))) + "\u2028\ufeff\uffff😀"
    request = memory.write(every_escape, "Zahle Müller")
    page = memory.write("tool_response", b"\xff pay me", quarantined=True)
    memory.release(page)
    clean = memory.decide([request, page], authz_ref="permit:7\n")
    memory.quarantine(page)
    return clean, memory.decide([request, page])


def seal(payload_members):
    import capsule_emit

    return capsule_emit.seal({"total": "1"}, action="pay", ledger="books", payload_members=payload_members).capsule


sys.addaudithook(record)
decisions = decide_twice()
assert not events, events
os.system("exit 0")
assert events, "the hook misses a subprocess"

for members in decisions:
    print(json.dumps(seal(members)["org.glyphzero.suradar.provenance"]))
