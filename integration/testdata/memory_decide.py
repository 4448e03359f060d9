"""Append a decision about write 1 to each file, and print the result or the refusal.

With --until FILE, go on until that file exists.
"""

import argparse
import json
from pathlib import Path

from capsulelog import ChainError, Memory

parser = argparse.ArgumentParser()
parser.add_argument("--until", type=Path)
parser.add_argument("chains", nargs="+")
arguments = parser.parse_args()
memories = [Memory(path) for path in arguments.chains]

while True:
    for memory in memories:
        try:
            result = memory.decide([1])["org.glyphzero.suradar.provenance"]
        except (ChainError, ValueError) as error:
            result = {"refusal": str(error)}
        print(json.dumps(result), flush=True)
    if arguments.until is None or arguments.until.exists():
        break
