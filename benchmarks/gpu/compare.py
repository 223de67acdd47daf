"""Times two builds of Umiak side by side on this GPU, in FP16, on the cases of run.py and on published graphs.

    python3 benchmarks/gpu/compare.py OLD NEW [--detector DIR --recognizer DIR] [--published DIR]

Both are tuned. The new one is also timed as `run` and sessions use it, and with the kernels that any GPU can run.
The exit status is 1 if the new build is slower on any case by more than the tolerance.
"""

import argparse
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from cases import CASES, add_model_options, bench, model_words, sample

# Below --published: the graph, its inputs for a batch of one, and the batches to time.
PUBLISHED = {
    "ppocrv5-server-det/inference.json": ({"x": "3x960x960"}, [8]),
    "ppyoloe-plus/model.pdmodel": ({"image": "3x640x640", "scale_factor": "2"}, [1, 16]),
    "doclayout-plus-l/inference.json": ({"image": "3x800x800", "scale_factor": "2", "im_shape": "2"}, [8]),
    "slanet-ch/inference.pdmodel": ({"x": "3x488x488"}, [1]),
}


def named_cases(options: argparse.Namespace, scratch: Path) -> Iterator[tuple[str, list[object]]]:
    for case in CASES:
        if (model := model_words(case.model, options))[0]:
            np.save(scratch / "x.npy", sample(case.model, case.shape))
            yield case.name, [*model, "--input", scratch / "x.npy"]
    for graph, (inputs, batches) in PUBLISHED.items() if options.published else ():
        for batch in batches:
            shapes = [f"--input-shape={name}={batch}x{shape}" for name, shape in inputs.items()]
            yield f"{Path(graph).parent}:{batch}", [options.published / graph, "--seeded-weights", *shapes]


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("old")
    parser.add_argument("new")
    add_model_options(parser)
    parser.add_argument("--published", type=Path, metavar="DIR", help=f"holds {', '.join(PUBLISHED)}")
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
