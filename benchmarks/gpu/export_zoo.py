"""Exports the graphs that zoo.py times, without their weights.

    python export_zoo.py FOLDER [NAME...]

It needs the Python of the whole-model corpus that has Paddle 3, and that corpus's builders, which
UMIAK_CORPUS_BUILDERS names. They load PaddleClas's definitions without its dependencies.
"""

import importlib
import os
import sys
from pathlib import Path

from architectures import ARCHITECTURES
from export_models import export
from paddle.static import InputSpec

SUITES = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "paddle-corpus/tools/wheels/suites")


def main(folder: Path, names: list[str]) -> None:
    sys.path.insert(0, os.path.join(os.environ.get("UMIAK_CORPUS_BUILDERS", "../shared"), "corpus"))
    resolve = importlib.import_module("corpus.suites").resolve
    folder.mkdir(parents=True, exist_ok=True)
    for name in names or ARCHITECTURES:
        network = resolve(ARCHITECTURES[name].paddle, SUITES)()
        export(network, InputSpec([None, 3, 224, 224], "float32", "x"), folder / f"{name}.json")


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), sys.argv[2:])
