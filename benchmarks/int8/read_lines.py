"""Quantizes a PP-OCR recogniser, and counts the rendered lines on which it reads what the float model reads.

The lines that are read are not those that calibrate. Further arguments go to `umiak quantize`.
Exits with 1 if fewer than 98% agree. Needs Pillow and ONNX Runtime.
"""

import argparse
import itertools
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image, ImageDraw, ImageFont

HEIGHT, WIDTH, MARGIN = 48, 320, 6
LEAST_SHARE = 0.98
WORDS = """the of and to in for with from order total price date number street city account invoice amount
    table page model engine report system water light north market value paper Monday April London Pacific
    Station Hotel Museum Paddle OPEN EXIT SALE Room Gate Tel. No. kg km""".split()


def draw_word(rng: np.random.Generator) -> str:
    numbers = [str(rng.integers(10, 10_000)), f"{rng.uniform(0, 100):.2f}"]
    return str(rng.choice(numbers if rng.random() < 0.2 else WORDS))


def render_line(rng: np.random.Generator) -> np.ndarray:
    """Dark words on light, grainy paper, cropped and padded as PP-OCR does: [1, 3, HEIGHT, WIDTH]."""
    font = ImageFont.load_default(int(rng.integers(24, 35)))
    text = draw_word(rng)
    while font.getlength(longer := f"{text} {draw_word(rng)}") < WIDTH - 2 * MARGIN:
        text = longer
    paper, ink = (tuple(rng.integers(low, high, 3).tolist()) for low, high in ((200, 256), (0, 80)))
    image = Image.new("RGB", (int(font.getlength(text)) + 2 * MARGIN, HEIGHT), paper)
    ImageDraw.Draw(image).text((MARGIN, HEIGHT // 2), text, ink, font, "lm")
    pixels = np.asarray(image).transpose(2, 0, 1)
    line = np.zeros((1, 3, HEIGHT, WIDTH), "float32")
    line[..., : image.width] = (pixels + rng.normal(0, 2, pixels.shape)) / 127.5 - 1
    return line


def read_lines(umiak: str, model: Path, lines: list[np.ndarray], scratch: Path) -> list[str]:
    """Each line by greedy CTC decoding in ONNX Runtime, with a stand-in for each character but the space."""
    converted = scratch / "model.onnx"
    subprocess.run([umiak, "convert", "--quiet", model, "-o", converted], check=True)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(converted, settings, providers=["CPUExecutionProvider"])
    name = session.get_inputs()[0].name
    return [decode(session.run(None, {name: line})[0][0]) for line in lines]


def decode(scores: np.ndarray) -> str:
    """The first class is the blank, and the last is the space."""
    tokens = [token for token, _ in itertools.groupby(scores.argmax(-1).tolist()) if token]
    return "".join(" " if token == scores.shape[-1] - 1 else f"<{token}>" for token in tokens)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--umiak", default="target/release/umiak")
    parser.add_argument("--calibration-lines", type=int, default=16)
    parser.add_argument("--test-lines", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    options, quantize_flags = parser.parse_known_args()
    calibration_rng, test_rng = np.random.default_rng(options.seed).spawn(2)

    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        for index in range(options.calibration_lines):
            np.save(scratch / f"line_{index:04}.npy", render_line(calibration_rng))
        quantized = scratch / "quantized.umiak"
        command = [options.umiak, "quantize", options.model, "--data", scratch, "-o", quantized, "--json"]
        layers = json.loads(subprocess.check_output([*command, *quantize_flags]))["layers"]
        lines = [render_line(test_rng) for _ in range(options.test_lines)]
        expected, actual = (read_lines(options.umiak, x, lines, scratch) for x in (options.model, quantized))

    agreeing = sum(a == b for a, b in zip(expected, actual, strict=True))
    in_float = sum(not layer["quantized"] for layer in layers)
    but_for_spaces = sum(
        a.replace(" ", "") == b.replace(" ", "") for a, b in zip(expected, actual, strict=True)
    )
    print(f"{agreeing} of {len(lines)} lines agree, or {but_for_spaces} if spaces are ignored")
    print(f"{in_float} of {len(layers)} layers are left in float")
    return int(agreeing < LEAST_SHARE * len(lines))


if __name__ == "__main__":
    sys.exit(main())
