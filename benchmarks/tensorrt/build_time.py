#!/usr/bin/env python3
"""Compares the whole time of `umiak build` with that of TensorRT's builder inside the same run.

  build_time.py MODEL [BUILD FLAGS...]

The builder's time is that of its one call `buildSerializedNetwork`. Everything else counts as overhead:
reading and optimising the model, loading the library, defining the network and writing the file.
The exit status is 1 if the median overhead is past the target.
"""

from __future__ import annotations

import argparse
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MAX_RATIO = 1.2


def build(command: list[str]) -> tuple[float, float]:
    """The seconds that the process took, and those that it spent in the builder."""
    started = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    whole = time.perf_counter() - started
    builder = re.search(r"\(([\d.]+) s in its builder\)", done.stderr)
    if not builder:
        sys.exit(done.stderr)
    return whole, float(builder[1])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--umiak", default="target/release/umiak")
    parser.add_argument("--runs", type=int, default=5)
    options, arguments = parser.parse_known_args()

    with tempfile.TemporaryDirectory() as scratch:
        command = [options.umiak, "build", *arguments, "-o", str(Path(scratch) / "model.engine")]
        runs = [build(command) for _ in range(options.runs)]
    whole, builder = (statistics.median(times) for times in zip(*runs, strict=True))
    ratio = statistics.median(whole / builder for whole, builder in runs)
    print(f"{whole:.2f} s in all, {builder:.2f} s in the builder: {ratio:.2f}x (target {MAX_RATIO}x)")
    return 0 if ratio <= MAX_RATIO else 1


if __name__ == "__main__":
    sys.exit(main())
