"""Times two builds of Umiak side by side on this GPU, in FP16, on the cases of run.py and on published graphs.

    python3 benchmarks/gpu/compare.py OLD NEW [--detector DIR --recognizer DIR] [--published DIR]

Both are tuned. The new one is also timed as `run` and sessions use it, and with the kernels that any GPU can run.
Its outputs for the published graphs are checked first; run.py checks the others. The exit status is 1 if one is
wrong, or if the new build is slower on any case by more than the tolerance.
"""

import argparse
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
from cases import CASES, FP16_ERROR, FP32_ERROR, add_model_options, bench, model_words, sample


@dataclass(frozen=True)
class Published:
    graph: str
    """Below --published."""
    inputs: dict[str, str]
    """Their shapes without the batch."""
    batches: list[int]
    before_choices: str | None = None
    """Values from before its first top-k or greedy step. Seeded weights give near ties, which FP16 breaks otherwise."""

    def words(self, folder: Path, batch: int) -> list[object]:
        shapes = [f"--input-shape={name}={batch}x{shape}" for name, shape in self.inputs.items()]
        return [folder / self.graph, "--seeded-weights", *shapes]


PUBLISHED = [
    Published("ppocrv5-server-det/inference.json", {"x": "3x960x960"}, [8]),
    Published(
        "ppyoloe-plus/model.pdmodel",
        {"image": "3x640x640", "scale_factor": "2"},
        [1, 16],
        "tmp_21,concat_14.tmp_0",
    ),
    Published(
        "doclayout-plus-l/inference.json",
        {"image": "3x800x800", "scale_factor": "2", "im_shape": "2"},
        [8],
        "max.1707",
    ),
    Published("slanet-ch/inference.pdmodel", {"x": "3x488x488"}, [1], "transpose_0.tmp_0"),
]


def named_cases(options: argparse.Namespace, scratch: Path) -> Iterator[tuple[str, list[object]]]:
    for case in CASES:
        if (model := model_words(case.model, options))[0]:
            np.save(scratch / "x.npy", sample(case.model, case.shape))
            yield case.name, [*model, "--input", scratch / "x.npy"]
    for published in PUBLISHED if options.published else ():
        for batch in published.batches:
            yield f"{Path(published.graph).parent}:{batch}", published.words(options.published, batch)


def check(options: argparse.Namespace, model: Published, precision: str, cache: Path) -> tuple[bool, str]:
    cut = [f"--outputs={model.before_choices}"] if model.before_choices and precision == "fp16" else []
    flags = ["--check", "--no-tune", "--seconds=0.01", f"--precision={precision}", *cut]
    error = max(bench(options.new, *model.words(options.published, 1), *flags, cache=cache)["errors"])
    limit = FP16_ERROR if precision == "fp16" else FP32_ERROR
    return error <= limit, f"{Path(model.graph).parent} in {precision}: error {error:.1e}"


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("old")
    parser.add_argument("new")
    add_model_options(parser)
    parser.add_argument(
        "--published", type=Path, metavar="DIR", help=f"holds {', '.join(model.graph for model in PUBLISHED)}"
    )
    parser.add_argument(
        "--caches", type=Path, metavar="DIR", help="keeps kernels and choices for another run"
    )
    parser.add_argument("--seconds", default="0.3", help="for each latency")
    parser.add_argument("--tolerance", type=float, default=0.03)
    options = parser.parse_args()

    # Each has a cache of its own, as an untuned run would use the choices of a tuned one.
    builds = {
        "old": [options.old],
        "new": [options.new],
        "untuned": [options.new, "--no-tune"],
        "portable": [options.new, "--no-tune", "--portable"],
    }
    misses = 0
    with tempfile.TemporaryDirectory() as folder:
        cache = Path(options.caches or folder, "untuned")
        cases = product(PUBLISHED if options.published else (), ("fp32", "fp16"))
        with ThreadPoolExecutor() as pool:
            for checked in [pool.submit(check, options, *case, cache) for case in cases]:
                is_met, line = checked.result()
                misses += not is_met
                print("met   " if is_met else "MISSED", line, flush=True)
        for name, words in named_cases(options, Path(folder)):
            ms = {}
            for build, (program, *flags) in builds.items():
                flags += ["--precision=fp16", f"--seconds={options.seconds}"]
                report = bench(program, *words, *flags, cache=Path(options.caches or folder, build))
                ms[build] = report["device_latency"]["median_ms"]
            is_met = ms["new"] <= ms["old"] * (1 + options.tolerance)
            misses += not is_met
            print(
                "met   " if is_met else "MISSED",
                f"{name:22} {ms['old']:.4f} ms, then {ms['new']:.4f}: {ms['old'] / ms['new']:.2f}x; "
                f"untuned {ms['untuned']:.4f} ({ms['untuned'] / ms['new'] - 1:+.1%}); portable {ms['portable']:.4f}",
                flush=True,
            )
    return int(misses > 0)


if __name__ == "__main__":
    sys.exit(main())
