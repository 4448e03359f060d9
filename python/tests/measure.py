"""Time the calls on a chain of the given length, in a temporary folder."""

import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

from capsulelog import Memory


def milliseconds(call, *args):
    start = time.perf_counter()
    call(*args)
    return (time.perf_counter() - start) * 1000


with tempfile.TemporaryDirectory() as folder:
    path = Path(folder, "memory.jsonl")
    Memory(path, "acme/po-agent").write("user_intent", "pay")
    entry = json.loads(path.read_bytes())
    del entry["domain"]
    with path.open("a") as file:
        for seq in range(2, int(sys.argv[1]) + 1):
            print(json.dumps({**entry, "seq": seq}, separators=(",", ":")), file=file)

    memory = Memory(path)
    print(f"first call: {milliseconds(memory.decide, [1]):.2f} ms")
    for call, args in [(memory.write, ["tool_response", "x" * 1000]), (memory.decide, [[1]])]:
        median = statistics.median(milliseconds(call, *args) for _ in range(500))
        print(f"later {call.__name__}: {median:.2f} ms")
