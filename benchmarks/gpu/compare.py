"""Times two builds of Umiak side by side on this GPU, on the ten cases of run.py.

    python3 benchmarks/gpu/compare.py OLD NEW --detector DIR --recognizer DIR

The exit status is 1 if the new build is slower on any case by more than the tolerance.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from cases import CASES, Case, add_model_options, model_words, sample


def latency_ms(program: str, case: Case, options: argparse.Namespace, scratch: Path) -> float:
    """The old program gets a cache of its own, so that neither sees the other's kernels or choices."""
    command = [program, "bench", *model_words(case.model, options), "--input", scratch / "x.npy", "--json"]
    command += ["--backend=cuda", "--precision=fp16", "--quiet", f"--seconds={options.seconds}"]
    command += ["--no-tune"] * options.no_tune
    environment = os.environ | ({"UMIAK_CACHE": str(scratch / "cache")} if program == options.old else {})
    report = subprocess.run(list(map(str, command)), env=environment, check=True, stdout=subprocess.PIPE).stdout
    return float(json.loads(report)["device_latency"]["median_ms"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("old")
    parser.add_argument("new")
    add_model_options(parser)
    parser.add_argument("--no-tune", action="store_true", help="pick kernels as `run` and sessions do")
    parser.add_argument("--seconds", default="0.3", help="for each latency")
    parser.add_argument("--tolerance", type=float, default=0.03)
    options = parser.parse_args()

    misses = 0
    with tempfile.TemporaryDirectory() as folder:
        for case in (case for case in CASES if model_words(case.model, options)[0]):
            np.save(Path(folder, "x.npy"), sample(case.model, case.shape))
            old, new = (latency_ms(program, case, options, Path(folder)) for program in (options.old, options.new))
            is_met = new <= old * (1 + options.tolerance)
            misses += not is_met
            verdict = "met   " if is_met else "MISSED"
            print(f"{verdict} {case.name:16} {old:.4f} ms, then {new:.4f}: {new / old - 1:+.1%}", flush=True)
    return int(misses > 0)


if __name__ == "__main__":
    sys.exit(main())
