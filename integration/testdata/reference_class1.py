"""Prints agent-action-capsule's verdict on each capsule of a ledger, a line each."""

import json
import sys
from pathlib import Path

from agent_action_capsule import verify


def main(ledger: Path) -> None:
    for line in ledger.read_text().splitlines():
        result = verify(json.loads(line))
        codes = [finding.code for finding in result.findings]
        print(json.dumps({"ok": result.ok, "id": result.capsule_id, "codes": codes}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
