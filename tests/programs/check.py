"""Runs real Paddle programs, unchanged, on umiak-paddle and on Paddle, and compares what they give.

    check.py CORPUS IMAGE --ours PYTHON --paddle PYTHON NAME...

`scripts/test programs` makes the environments. The names are the functions in programs.py.
"""

import argparse
import json
import math
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any


def run(python: str, name: str, arguments: argparse.Namespace) -> Any:
    program = [python, str(Path(__file__).with_name("programs.py")), name, arguments.corpus, arguments.image]
    done = subprocess.run(program, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{name} failed in {python}:\n{done.stderr[-3000:]}")
    return json.loads(done.stdout.splitlines()[-1])


def leaves(data: Any) -> Iterator[Any]:
    if not isinstance(data, dict | list):
        yield data
        return
    for item in data.values() if isinstance(data, dict) else data:
        yield from leaves(item)


def agree(ours: Any, theirs: Any) -> bool:
    if isinstance(ours, float) and isinstance(theirs, float):
        return math.isclose(ours, theirs, rel_tol=1e-3, abs_tol=1e-3)
    return bool(ours == theirs)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("corpus", "image"):
        parser.add_argument(name)
    parser.add_argument("--ours", required=True)
    parser.add_argument("--paddle", required=True)
    parser.add_argument("names", nargs="+")
    arguments = parser.parse_args()
    failures = 0
    for name in arguments.names:
        ours, theirs = run(arguments.ours, name, arguments), run(arguments.paddle, name, arguments)
        if (ours["is_stand_in"], theirs["is_stand_in"]) != (True, False):
            sys.exit(f"{name}: the first environment must use the stand-in, and the second Paddle")
        found, wanted = list(leaves(ours["result"])), list(leaves(theirs["result"]))
        differences = [(a, b) for a, b in zip(found, wanted) if not agree(a, b)]
        passes = len(found) == len(wanted) > 1 and not differences
        print(
            f"{name}: {len(found)} values against {len(wanted)}, {len(differences)} differ", *differences[:5]
        )
        failures += not passes
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
