"""Reads the text in an image with PP-OCR's detection and recognition models.

    pip install pillow pyyaml
    python ocr.py MODELS IMAGE

MODELS is a folder with one model whose name contains `det` and one whose name contains `rec`, as folders
or .tar files. The characters come from the recogniser's inference.yml, or else from a .txt file in MODELS,
such as PaddleOCR's ppocr_keys_v1.txt. Lines of text are taken to be roughly horizontal.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

import umiak

Box = tuple[int, int, int, int]  # left, top, right, bottom

MAX_SIDE = 960
SIDE_MULTIPLE = 32
TEXT_THRESHOLD = 0.3
BOX_THRESHOLD = 0.6
UNCLIP_RATIO = 1.5
LINE_HEIGHT = 48
MIN_LINE_WIDTH = 320


def to_tensor(
    image: Image.Image, size: tuple[int, int], mean: list[float], std: list[float]
) -> NDArray[np.float32]:
    """A batch of one, in the blue, green, red order that PP-OCR was trained on."""
    pixels = np.asarray(image.resize(size, Image.Resampling.BILINEAR))[..., ::-1] / 255
    return np.asarray((pixels - mean) / std, np.float32).transpose(2, 0, 1)[None]


def regions(mask: NDArray[np.bool_]) -> Iterator[Box]:
    """The bounds of each connected region."""
    unseen = {(int(x), int(y)) for y, x in np.argwhere(mask)}
    while unseen:
        region = [unseen.pop()]
        for x, y in region:
            neighbours = unseen.intersection([(x - 1, y), (x + 1, y), (x, y - 1), (x, y + 1)])
            unseen -= neighbours
            region.extend(neighbours)
        xs, ys = zip(*region, strict=True)
        yield min(xs), min(ys), max(xs) + 1, max(ys) + 1


def detect(detector: umiak.Session, image: Image.Image) -> list[Box]:
    """The lines of text, from top to bottom."""
    shrink = min(1, MAX_SIDE / max(image.size))
    width, height = (max(1, round(side * shrink / SIDE_MULTIPLE)) * SIDE_MULTIPLE for side in image.size)
    tensor = to_tensor(image, (width, height), [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    probability = detector.run(tensor)[0][0, 0]

    boxes = []
    for left, top, right, bottom in regions(probability > TEXT_THRESHOLD):
        w, h = right - left, bottom - top
        if min(w, h) < 3 or probability[top:bottom, left:right].mean() < BOX_THRESHOLD:
            continue
        # The detector marks a shrunken core of each line.
        margin = UNCLIP_RATIO * w * h / (2 * (w + h))
        xs = np.clip([left - margin, right + margin], 0, width) * image.width / width
        ys = np.clip([top - margin, bottom + margin], 0, height) * image.height / height
        boxes.append((round(xs[0]), round(ys[0]), round(xs[1]), round(ys[1])))
    return sorted(boxes, key=lambda box: (box[1], box[0]))


def recognise(recogniser: umiak.Session, line: Image.Image, characters: list[str]) -> str:
    width = max(1, round(line.width * LINE_HEIGHT / line.height))
    tensor = to_tensor(line, (width, LINE_HEIGHT), [0.5] * 3, [0.5] * 3)
    tensor = np.pad(tensor, [(0, 0), (0, 0), (0, 0), (0, max(0, MIN_LINE_WIDTH - width))])
    scores = recogniser.run(tensor)[0][0]

    classes = ["", *characters, " "]  # the first is CTC's blank
    if scores.shape[-1] != len(classes):
        raise SystemExit(f"the recogniser knows {scores.shape[-1] - 2} characters, not {len(characters)}")
    best = scores.argmax(axis=-1)
    return "".join(classes[index] for index in best[np.diff(best, prepend=0) != 0])


def find(folder: Path, what: str, candidates: Iterator[Path]) -> Path:
    found = sorted(candidates)
    if not found:
        raise SystemExit(f"{folder} holds no {what}")
    return found[0]


def find_model(folder: Path, kind: str) -> Path:
    models = (path for path in folder.glob(f"*{kind}*") if path.is_dir() or path.suffix == ".tar")
    return find(folder, f"model with `{kind}` in its name", models)


def read_characters(folder: Path, recogniser: Path) -> list[str]:
    if (recogniser / "inference.yml").exists():
        import yaml

        settings = yaml.safe_load((recogniser / "inference.yml").read_bytes())
        return [str(character) for character in settings["PostProcess"]["character_dict"]]
    listing = find(folder, ".txt file of characters", folder.glob("*.txt"))
    return listing.read_text("utf-8-sig").removesuffix("\n").split("\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", type=Path)
    parser.add_argument("image", type=Path)
    parser.add_argument("--backend", default="cpu", help="cpu, cuda, onnxruntime or tensorrt")
    args = parser.parse_args()

    paths = [find_model(args.models, kind) for kind in ("det", "rec")]
    characters = read_characters(args.models, paths[1])
    detector, recogniser = (umiak.load(path).session(args.backend) for path in paths)
    image = Image.open(args.image).convert("RGB")
    for box in detect(detector, image):
        print(recognise(recogniser, image.crop(box), characters))


if __name__ == "__main__":
    main()
