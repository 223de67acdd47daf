"""The models, sizes and inputs that the GPU benchmarks share, and how they call the program."""

import argparse
import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
# The norm of the difference from the CPU's FP32 result, over the norm of that.
FP16_ERROR, FP32_ERROR = 2e-2, 1e-5


@dataclass(frozen=True)
class Case:
    model: str
    shape: tuple[int, ...]
    target: float  # times eager PyTorch's speed

    @property
    def name(self) -> str:
        return f"{self.model}:{self.shape[0]}"


CASES = [
    Case("resnet50", (1, 3, 224, 224), 2.0),
    Case("resnet50", (64, 3, 224, 224), 2.6),
    Case("mobilenet_v2", (1, 3, 224, 224), 2.0),
    Case("mobilenet_v2", (64, 3, 224, 224), 2.6),
    Case("bert_base", (1, 128), 1.8),
    Case("bert_base", (32, 128), 2.4),
    Case("detector", (1, 3, 960, 960), 2.5),
    Case("detector", (8, 3, 960, 960), 2.5),
    Case("recognizer", (1, 3, 48, 320), 2.5),
    Case("recognizer", (64, 3, 48, 320), 2.5),
]
SIZE_RANGES = {"detector": "1x3x320x320:1x3x960x960:32", "recognizer": "1x3x48x48:8x3x48x1280"}


def sample(model: str, shape: tuple[int, ...]) -> Any:
    random = np.random.default_rng(0)
    if model == "bert_base":
        return random.integers(0, 30000, shape)
    if model not in SIZE_RANGES:
        return random.standard_normal(shape, dtype=np.float32)
    # Lines of dark marks on white, so that the OCR models have something to find.
    page = np.ones(shape, np.float32)
    for top in range(16, shape[2] - 16, 48):
        marks = random.random((shape[0], 1, 8, shape[3] // 2)) < 0.45
        page[:, :, top : top + 16] -= 2 * marks.repeat(2, axis=2).repeat(2, axis=3)
    return page


def add_model_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--graphs", type=Path, default=ROOT / "target/benchmark-graphs", help="of export_models.py"
    )
    parser.add_argument("--detector", help="the folder of PP-OCRv4 detection")
    parser.add_argument("--recognizer", help="the folder of PP-OCRv4 recognition")


def model_words(name: str, options: argparse.Namespace) -> list[object]:
    """How the command line names a model. The first word is None if the model was not given."""
    if name in SIZE_RANGES:
        return [getattr(options, name)]
    return [options.graphs / f"{name}.json", "--seeded-weights"]


def umiak(*words: object, cache: Path | None = None) -> str:
    """The first word is the program."""
    environment = os.environ | ({"UMIAK_CACHE": str(cache)} if cache else {})
    command = [str(word) for word in (*words, "--quiet")]
    return subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE, text=True).stdout


def bench(program: object, *words: object, cache: Path | None = None) -> Any:
    return json.loads(umiak(program, "bench", *words, "--backend=cuda", "--json", cache=cache))
